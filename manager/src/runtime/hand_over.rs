//! Whether a cgroup that looks like a scope is one whose devices systemd controls, and taking them from it.

use super::unit::Unit;
use crate::Result;

/// A scope for which systemd builds a device filter.
pub(crate) struct Scope(Unit);

impl Scope {
    /// `None` where systemd is not running, does not know the unit, or has no device settings for it.
    pub(crate) fn controlled_by_systemd(unit: Unit) -> Result<Option<Self>> {
        // This is how systemd itself tells that it is the init system.
        let running = std::path::Path::new("/run/systemd/system").is_dir();
        Ok((running && bus::controls_devices(&unit)?).then_some(Self(unit)))
    }

    pub(crate) fn name(&self) -> String {
        self.0.name.to_string()
    }

    pub(crate) fn hand_over(&self) -> Result<()> {
        bus::hand_over(&self.0)
    }
}

#[cfg(feature = "systemd")]
mod bus {
    use std::path::Path;
    use std::time::Duration;

    use super::super::systemd::{HandOverCause, HandOverError, SYSTEM_BUS, Systemd};
    use super::{Result, Unit};
    use crate::Error;

    fn systemd() -> Systemd<'static> {
        Systemd { bus: Path::new(SYSTEM_BUS), timeout: Duration::from_secs(25) }
    }

    pub(super) fn controls_devices(unit: &Unit) -> Result<bool> {
        match systemd().controls_devices(unit) {
            Err(HandOverError { cause: HandOverCause::NoSuchUnit, .. }) => Ok(false),
            answer => answer.map_err(Error::system),
        }
    }

    pub(super) fn hand_over(unit: &Unit) -> Result<()> {
        systemd().hand_over(unit).map(drop).map_err(Error::system)
    }
}

#[cfg(not(feature = "systemd"))]
mod bus {
    use super::{Result, Unit};

    pub(super) fn controls_devices(unit: &Unit) -> Result<bool> {
        hand_over(unit).map(|()| true)
    }

    pub(super) fn hand_over(unit: &Unit) -> Result<()> {
        Err(crate::Error::invalid(format_args!(
            "taking {} over from systemd needs cgdev's `systemd` feature",
            unit.name
        )))
    }
}
