//! A container runtime's NRI socket. Like the real ones, it sends one event at a time, and drops a plugin that fails.

use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, io};

use nix::sys::socket::{Shutdown, shutdown};
use prost::Message;

use super::nri::{self, Container, Event, PodSandbox};
use super::ttrpc::{Connection, PLUGIN, REQUEST, RESPONSE, RUNTIME, Request, Response, Status};

/// Real runtimes wait for 2 seconds unless they are set otherwise. This one only ends a test that would hang.
const TIMEOUT: Duration = Duration::from_secs(60);
/// How many pods, and how many containers, one part of a `Synchronize` has.
const PART: usize = 8;

/// Whose ways the runtime has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// containerd up to 2.2, which sends every event but a creation as `StateChange`.
    Containerd,
    /// containerd with NRI 0.12, which has a method for each event.
    Nri012,
    /// CRI-O with crun: bare slices' names, a cgroup for conmon, and one for the processes below the container's.
    CriO,
}

#[derive(Debug)]
struct Plugin {
    connection: Connection,
    calls: u32,
    events: i32,
}

#[derive(Debug, Default)]
struct State {
    pods: Vec<PodSandbox>,
    containers: Vec<Container>,
    plugin: Option<Plugin>,
    registrations: usize,
}

/// A runtime. It runs pods whether or not it serves NRI.
#[derive(Debug)]
pub struct Runtime {
    pub(super) flavor: Flavor,
    pub(super) socket: PathBuf,
    state: Arc<Mutex<State>>,
    serving: Option<(UnixListener, JoinHandle<()>)>,
}

impl Runtime {
    pub(super) fn new(flavor: Flavor, socket: PathBuf) -> Self {
        let mut runtime = Self { flavor, socket, state: Arc::default(), serving: None };
        runtime.start();
        runtime
    }

    /// Serves NRI again.
    pub fn start(&mut self) {
        fs::create_dir_all(self.socket.parent().unwrap()).unwrap();
        let listener = UnixListener::bind(&self.socket).unwrap();
        let (accepting, state, flavor) = (listener.try_clone().unwrap(), self.state.clone(), self.flavor);
        let thread = thread::spawn(move || {
            while let Ok((socket, _)) = accepting.accept() {
                let mut state = state.lock().unwrap();
                state.plugin = Plugin::register(socket, flavor).and_then(|it| it.synchronize(&state)).ok();
                state.registrations += usize::from(state.plugin.is_some());
            }
        });
        self.serving = Some((listener, thread));
    }

    /// Drops its plugin, and removes its socket.
    pub fn stop(&mut self) {
        let Some((listener, thread)) = self.serving.take() else { return };
        let _ = (fs::remove_file(&self.socket), shutdown(listener.as_raw_fd(), Shutdown::Both), thread.join());
        if let Ok(mut state) = self.state.lock() {
            state.plugin = None;
        }
    }

    /// Whether it serves NRI.
    pub fn is_serving(&self) -> bool {
        self.serving.is_some()
    }

    /// How many times a plugin has registered and been synchronized.
    pub fn registrations(&self) -> usize {
        self.state().registrations
    }

    /// Makes the sandbox, unless it is there.
    #[track_caller]
    pub(super) fn run_pod(&self, pod: PodSandbox) {
        let mut state = self.state();
        if state.pods.iter().all(|it| it.id != pod.id) {
            let answer = state.notify(self.flavor, nri::RUN_POD_SANDBOX, pod.clone(), None);
            answer.expect("containerd 2 would keep a record of a refused sandbox, and fail at its next start");
            state.pods.push(pod);
        }
    }

    #[track_caller]
    pub(super) fn create_container(&self, container: Container) -> Result<(), String> {
        let mut state = self.state();
        let pod = state.pod_of(&container);
        state.notify(self.flavor, nri::CREATE_CONTAINER, pod, Some(container))
    }

    #[track_caller]
    pub(super) fn start_container(&self, container: Container) {
        let mut state = self.state();
        let pod = state.pod_of(&container);
        state.notify(self.flavor, nri::START_CONTAINER, pod, Some(container.clone())).unwrap();
        state.containers.push(Container { state: nri::RUNNING, ..container });
    }

    /// Removes the pod's containers, and then its sandbox.
    #[track_caller]
    pub(super) fn remove_pod(&self, uid: &str) {
        let mut state = self.state();
        let Some(pod) = state.pods.extract_if(.., |pod| pod.uid == uid).next() else { return };
        for container in Vec::from_iter(state.containers.extract_if(.., |it| it.pod_sandbox_id == pod.id)) {
            state.notify(self.flavor, nri::REMOVE_CONTAINER, pod.clone(), Some(container)).unwrap();
        }
        state.notify(self.flavor, nri::REMOVE_POD_SANDBOX, pod, None).unwrap();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.stop();
    }
}

impl State {
    #[track_caller]
    fn pod_of(&self, container: &Container) -> PodSandbox {
        self.pods.iter().find(|pod| pod.id == container.pod_sandbox_id).expect("no sandbox").clone()
    }

    /// The error is the plugin's own. A broken connection only drops the plugin.
    fn notify(
        &mut self,
        flavor: Flavor,
        event: Event,
        pod: PodSandbox,
        container: Option<Container>,
    ) -> Result<(), String> {
        let has_method = flavor == Flavor::Nri012 || event == nri::CREATE_CONTAINER;
        let ((method, event), Some(plugin)) = (event, &mut self.plugin) else { return Ok(()) };
        let answer = match has_method {
            _ if plugin.events & (1 << (event - 1)) == 0 => return Ok(()),
            true => plugin.call(method, &nri::EventRequest { pod, container }),
            false => plugin.call("StateChange", &nri::StateChangeEvent { event, pod, container }),
        };
        let answer = answer.inspect_err(|_| self.plugin = None).unwrap_or(Ok(()));
        answer.map_err(|status| status.message)
    }
}

impl Plugin {
    fn register(socket: UnixStream, flavor: Flavor) -> io::Result<Self> {
        socket.set_read_timeout(Some(TIMEOUT))?;
        let mut connection = Connection::new(socket);
        let (stream, request) = connection.receive::<Request>(RUNTIME, REQUEST)?;
        assert_eq!((&*request.service, &*request.method), ("nri.pkg.api.v1alpha1.Runtime", "RegisterPlugin"));
        let nri::RegisterPluginRequest { plugin_name, plugin_idx } = Message::decode(&*request.payload)?;
        assert!(
            stream % 2 == 1 && !plugin_name.is_empty() && plugin_idx.len() == 2 && plugin_idx.parse::<u8>().is_ok()
        );
        connection.send(RUNTIME, stream, RESPONSE, &Response::default())?;

        let mut plugin = Self { connection, calls: 0, events: 0 };
        let runtime_name = if flavor == Flavor::CriO { "cri-o" } else { "containerd" }.to_owned();
        let request = nri::ConfigureRequest { runtime_name, request_timeout: TIMEOUT.as_millis() as i64 };
        plugin.events = plugin.call::<nri::ConfigureResponse>("Configure", &request)?.unwrap().events;
        Ok(plugin)
    }

    /// The containers come in the reverse order, so that one may come before its pod.
    fn synchronize(mut self, state: &State) -> io::Result<Self> {
        let (mut pods, mut containers) = (state.pods.chunks(PART), state.containers.rchunks(PART));
        loop {
            let parts = (pods.next().unwrap_or_default().to_vec(), containers.next().unwrap_or_default().to_vec());
            let more = pods.len() + containers.len() > 0;
            let request = nri::SynchronizeRequest { pods: parts.0, containers: parts.1, more };
            assert_eq!(self.call::<nri::SynchronizeResponse>("Synchronize", &request)?.unwrap().more, more);
            if !more {
                return Ok(self);
            }
        }
    }

    fn call<M: Message + Default>(&mut self, method: &str, request: &impl Message) -> io::Result<Result<M, Status>> {
        let (service, stream) = ("nri.pkg.api.v1alpha1.Plugin".to_owned(), self.calls * 2 + 1);
        self.calls += 1;
        let (payload, timeout_nano) = (request.encode_to_vec(), TIMEOUT.as_nanos() as i64);
        self.connection.send(
            PLUGIN,
            stream,
            REQUEST,
            &Request { service, method: method.into(), payload, timeout_nano },
        )?;
        let (answered, response) = self.connection.receive::<Response>(PLUGIN, RESPONSE)?;
        assert_eq!(answered, stream, "the answer's stream");
        match response.status.filter(|status| status.code != 0) {
            Some(status) => Ok(Err(status)),
            None => Ok(Ok(M::decode(&*response.payload)?)),
        }
    }
}
