//! Takes a scope's device access away from systemd, over D-Bus.
//!
//! systemd builds a unit's filters from its properties, and again at every `daemon-reload`. With the device properties
//! cleared it builds none, and as runtime properties of a scope they end with the scope.
//!
//! systemd applies the change before it replies, so its own filter may be gone by then: ours has to be in force first.
//! But nothing makes it detach: a program from `BPFProgram=` stays until the next reload. The caller therefore lists
//! the filters again afterwards, and detaches what is left.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, panic, thread};

use cgdev_state::Text;
use tokio::net::UnixStream;
use tokio::runtime::{Builder, Handle};
use zbus::wire::{OwnedObjectPath, OwnedVariant, Variant};
use zbus::{Connection, connection};

use super::unit::{Unit, UnitKind};

/// Where the system bus listens.
pub(crate) const SYSTEM_BUS: &str = "/run/dbus/system_bus_socket";

const SERVICE: Option<&str> = Some("org.freedesktop.systemd1");
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
const MANAGER: Option<&str> = Some("org.freedesktop.systemd1.Manager");
const PROPERTIES: Option<&str> = Some("org.freedesktop.DBus.Properties");
const SCOPE: &str = "org.freedesktop.systemd1.Scope";
const NO_SUCH_UNIT: &str = "org.freedesktop.systemd1.NoSuchUnit";

/// Why a scope was not handed over.
#[derive(Debug, thiserror::Error)]
#[error("cannot take the devices of {unit} over from systemd")]
pub struct HandOverError {
    /// The unit's name.
    pub unit: String,
    /// Whether the change was asked for, so that systemd may have made it. Trying again is safe.
    pub may_have_changed: bool,
    /// What stood in the way.
    #[source]
    pub cause: HandOverCause,
}

/// The cause of a [`HandOverError`].
#[derive(Debug, thiserror::Error)]
pub enum HandOverCause {
    /// The unit is a service or a slice.
    #[error("only scopes are taken over, as other units keep their properties; drop its device settings instead")]
    NotAScope,
    /// The cgroup only looks like a unit's.
    #[error("systemd knows no such unit")]
    NoSuchUnit,
    /// The unit of that name runs elsewhere.
    #[error("systemd has it in another cgroup, `{}`; is cgdev in the host's cgroup namespace?", Text(.0))]
    OtherCgroup(String),
    /// The bus is not there.
    #[error("cannot connect to the system bus at {}", Text(.socket.display()))]
    Connect {
        /// The bus's socket.
        socket: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// systemd or the bus refused, or gave an answer of another shape.
    #[error(transparent)]
    Bus(Box<zbus::Error>),
    /// The deadline passed.
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
    /// systemd accepted the change and did not make it.
    #[error("it still has device settings after they were cleared")]
    NotCleared,
}

impl From<zbus::Error> for HandOverCause {
    fn from(error: zbus::Error) -> Self {
        match error {
            zbus::Error::MethodError(name, ..) if name.as_str() == NO_SUCH_UNIT => Self::NoSuchUnit,
            other => Self::Bus(Box::new(other)),
        }
    }
}

/// The system's service manager. Each call has a connection of its own, and leaves nothing open or running.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Systemd<'a> {
    /// The socket of the system bus, usually [`SYSTEM_BUS`].
    pub(crate) bus: &'a Path,
    /// How long a whole call may take.
    pub(crate) timeout: Duration,
}

impl Systemd<'_> {
    /// Whether systemd has device settings for `scope`, so that it needs handing over. Changes nothing.
    pub(crate) fn controls_devices(self, scope: &Unit) -> Result<bool, HandOverError> {
        let asked = self.converse(scope, async |bus| Ok(Settings::of(bus, scope).await?.controls_devices()));
        asked.map_err(|cause| HandOverError { unit: scope.name.to_string(), may_have_changed: false, cause })
    }

    /// Clears the device settings of `scope`, and tells whether it had any.
    pub(crate) fn hand_over(self, scope: &Unit) -> Result<bool, HandOverError> {
        let mut may_have_changed = false;
        let cleared = self.converse(scope, async |bus| {
            let settings = Settings::of(bus, scope).await?;
            if !settings.controls_devices() {
                return Ok(false);
            }
            may_have_changed = true;
            let until_reboot = true;
            let arguments = (scope.name.as_str(), until_reboot, settings.clearing());
            bus.call_method(SERVICE, MANAGER_PATH, MANAGER, "SetUnitProperties", &arguments).await?;
            if Settings::of(bus, scope).await?.controls_devices() { Err(HandOverCause::NotCleared) } else { Ok(true) }
        });
        cleared.map_err(|cause| HandOverError { unit: scope.name.to_string(), may_have_changed, cause })
    }

    fn converse(
        self,
        scope: &Unit,
        talk: impl AsyncFnOnce(&Connection) -> Result<bool, HandOverCause> + Send,
    ) -> Result<bool, HandOverCause> {
        if scope.name.kind() != UnitKind::Scope {
            return Err(HandOverCause::NotAScope);
        }
        let unreachable = |source| HandOverCause::Connect { socket: self.bus.to_owned(), source };
        let run = || {
            Builder::new_current_thread().enable_io().enable_time().build().map_err(unreachable)?.block_on(async {
                let conversation = async {
                    let socket = UnixStream::connect(self.bus).await.and_then(UnixStream::into_std);
                    talk(&connection::Builder::unix_stream(socket.map_err(unreachable)?).build().await?).await
                };
                let timed_out = Err(HandOverCause::TimedOut(self.timeout));
                tokio::time::timeout(self.timeout, conversation).await.unwrap_or(timed_out)
            })
        };
        if Handle::try_current().is_err() {
            return run();
        }
        // tokio panics if one runtime blocks inside another. Only such a caller gets a thread, which ends here.
        thread::scope(|threads| {
            let thread = thread::Builder::new().spawn_scoped(threads, run).map_err(unreachable)?;
            thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        })
    }
}

/// A property that lists pairs: a device and its access, or a hook and a pinned program.
type Pairs = Vec<(String, String)>;

/// The properties from which systemd builds a scope's device filters.
struct Settings {
    policy: String,
    allowed: Pairs,
    programs: Pairs,
}

impl Settings {
    async fn of(bus: &Connection, scope: &Unit) -> Result<Self, HandOverCause> {
        let reply = bus.call_method(SERVICE, MANAGER_PATH, MANAGER, "GetUnit", &scope.name.as_str()).await?;
        let object: OwnedObjectPath = reply.body().deserialize()?;
        let reply = bus.call_method(SERVICE, &object, PROPERTIES, "GetAll", &SCOPE).await?;
        let mut properties: HashMap<String, OwnedVariant> = reply.body().deserialize()?;
        // `BPFProgram=` came with systemd 249.
        let programs = properties.remove("BPFProgram").map(Pairs::try_from).transpose()?.unwrap_or_default();
        let mut take = |name| properties.remove(name).ok_or(zbus::Error::MissingField);
        let cgroup = String::try_from(take("ControlGroup")?)?;
        if Path::new(&cgroup) != scope.cgroup {
            return Err(HandOverCause::OtherCgroup(cgroup));
        }
        Ok(Self { policy: take("DevicePolicy")?.try_into()?, allowed: take("DeviceAllow")?.try_into()?, programs })
    }

    fn controls_devices(&self) -> bool {
        self.policy != "auto" || !self.allowed.is_empty() || self.programs.iter().any(is_device_program)
    }

    /// The assignments that clear the device settings. systemd checks them all before it makes any.
    fn clearing(self) -> Vec<(&'static str, Variant<'static>)> {
        let mut assignments = vec![("DevicePolicy", "auto".into()), ("DeviceAllow", Pairs::new().into())];
        let (device, others): (Pairs, Pairs) = self.programs.into_iter().partition(is_device_program);
        if !device.is_empty() {
            // An empty list clears the property, and any other adds to it.
            assignments.extend([("BPFProgram", Pairs::new().into()), ("BPFProgram", others.into())]);
        }
        assignments
    }
}

fn is_device_program((hook, _): &(String, String)) -> bool {
    hook == "device"
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    fn hand_over_on_a_silent_bus(cgroup: &str) -> HandOverError {
        let folder = tempfile::tempdir().unwrap();
        let bus = folder.path().join("bus");
        let _listener = UnixListener::bind(&bus).unwrap();
        let unit = Unit::owning(Path::new(cgroup)).unwrap();
        Systemd { bus: &bus, timeout: Duration::from_millis(20) }.hand_over(&unit).unwrap_err()
    }

    #[test]
    fn a_silent_bus_meets_the_deadline() {
        let error = hand_over_on_a_silent_bus("/a.scope");
        assert!(matches!(error.cause, HandOverCause::TimedOut(_)) && !error.may_have_changed, "{error:?}");
    }

    #[test]
    fn a_call_from_an_async_task_does_not_panic() {
        let runtime = Builder::new_current_thread().build().unwrap();
        let error = runtime.block_on(async { hand_over_on_a_silent_bus("/a.scope") });
        assert!(matches!(error.cause, HandOverCause::TimedOut(_)), "{error:?}");
    }

    #[test]
    fn a_service_is_refused() {
        assert!(matches!(hand_over_on_a_silent_bus("/a.service").cause, HandOverCause::NotAScope));
    }

    #[test]
    fn programs_of_other_hooks_are_kept() {
        let program = |hook: &str| (hook.to_owned(), format!("/sys/fs/bpf/{hook}"));
        let with = |programs| Settings { policy: "auto".into(), allowed: Pairs::new(), programs };
        assert!(!with(vec![program("egress")]).controls_devices());

        let settings = with(vec![program("device"), program("egress")]);
        assert!(settings.controls_devices());
        let expected = [("BPFProgram", Pairs::new().into()), ("BPFProgram", vec![program("egress")].into())];
        assert_eq!(settings.clearing()[2..], expected);
    }
}
