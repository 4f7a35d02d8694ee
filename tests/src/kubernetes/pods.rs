//! A pod's life on the node: its cgroups, as the kubelet and the runtime lay them out, and its containers.

use std::ops::Deref;
use std::process::Command;

use serde_json::{Value, json};

use super::{Cluster, Driver, Flavor, Pod, Resource, nri};
use crate::{Attach, Cgroup, ForeignFilter, Node, Probe, binary, eventually};

/// A running container, whose process is a probe with a `/dev` of its own.
#[derive(Debug)]
pub struct Container<'a> {
    /// Its topmost cgroup.
    pub cgroup: Cgroup,
    probe: Probe<'a>,
}

impl<'a> Deref for Container<'a> {
    type Target = Probe<'a>;

    fn deref(&self) -> &Probe<'a> {
        &self.probe
    }
}

impl Container<'_> {
    /// The device that it has at a path, such as `/dev/fuse`.
    pub fn node(&self, path: &str) -> Option<Node> {
        Node::at(format!("/proc/{}/root{path}", self.pid()).as_ref()).ok()
    }
}

impl<'a> Cluster<'a> {
    /// The pod's cgroup, whether or not it exists.
    pub fn cgroup(&self, pod: &Pod) -> Cgroup {
        let (uid, escaped) = (&pod.uid, pod.uid.replace('-', "_"));
        self.top.join(match (self.driver, pod.class) {
            (Driver::Systemd, Some(class)) => format!("kubepods-{class}.slice/kubepods-{class}-pod{escaped}.slice"),
            (Driver::Systemd, None) => format!("kubepods-pod{escaped}.slice"),
            (Driver::Cgroupfs, Some(class)) => format!("{class}/pod{uid}"),
            (Driver::Cgroupfs, None) => format!("pod{uid}"),
        })
    }

    /// Binds the pod to the node. The kubelet allocates its devices, and makes its cgroup.
    pub fn schedule(&self, pod: &Pod) {
        self.update(pod);
        self.admit(pod);
    }

    /// Does only the kubelet's part of that, as for a pod of which the agent's watch has yet to tell.
    pub fn admit(&self, pod: &Pod) {
        self.kubelet.admit(pod);
        self.cgroup(pod).create();
    }

    /// Stores the pod in the API server. It keeps its status.
    pub fn update(&self, pod: &Pod) {
        let mut object = pod.object();
        self.stored(pod).into_iter().for_each(|mut stored| object["status"] = stored["status"].take());
        self.api.put(Resource::Pods, object);
    }

    /// Stores the pod with no container in its status, as a watch that is behind has it.
    pub fn report_pending(&self, pod: &Pod) {
        self.api.put(Resource::Pods, pod.object());
    }

    fn stored(&self, pod: &Pod) -> Option<Value> {
        self.api.get(Resource::Pods, &pod.key()).filter(|stored| stored["metadata"]["uid"] == pod.api_uid)
    }

    /// Adds a container to the pod's status, as the kubelet does once it runs.
    fn report_running(&self, pod: &Pod, id: &str) {
        let Some(mut object) = self.stored(pod) else { return };
        let runtime = if self.runtime.flavor == Flavor::CriO { "cri-o" } else { "containerd" };
        let status = json!({"name": "main", "containerID": format!("{runtime}://{id}"), "state": {"running": {}}});
        object["status"]["containerStatuses"].as_array_mut().unwrap().push(status);
        self.api.put(Resource::Pods, object);
    }

    /// Has the runtime make the pod's sandbox, unless it has.
    #[track_caller]
    pub fn run_sandbox(&self, pod: &Pod) {
        let Pod { name, uid, namespace, mut labels, annotations, .. } = pod.clone();
        let own = [("name", &name), ("namespace", &namespace), ("uid", &uid)];
        labels.extend(own.map(|(key, value)| (format!("io.kubernetes.pod.{key}"), value.clone())));
        let cgroup_parent = match (self.driver, self.runtime.flavor) {
            (Driver::Systemd, Flavor::CriO) => self.slice(pod),
            _ => self.cgroup(pod).path(),
        };
        let (id, linux) = (sandbox_id(pod), nri::LinuxPodSandbox { cgroup_parent });
        self.runtime.run_pod(nri::PodSandbox { id, name, uid, namespace, labels, annotations, linux });
    }

    /// Has the runtime make the pod's sandbox, and try once to create a container in it. The error is the plugin's.
    #[track_caller]
    pub fn create_container(&self, pod: &Pod) -> Result<(), String> {
        self.run_sandbox(pod);
        let (id, pod_sandbox_id) = (container_id(), sandbox_id(pod));
        self.runtime.create_container(nri::Container { id, pod_sandbox_id, ..Default::default() })
    }

    /// Schedules a pod, and starts it with one privileged container. It must not be held back.
    #[track_caller]
    pub fn run_privileged(&self, pod: &Pod) -> Container<'a> {
        self.schedule(pod);
        self.start_privileged(pod)
    }

    /// The same with an ordinary container.
    #[track_caller]
    pub fn run(&self, pod: &Pod) -> Container<'a> {
        self.schedule(pod);
        self.start(pod)
    }

    /// Tries until a container may be created, as the kubelet does, and then starts a privileged one.
    #[track_caller]
    pub fn retry(&self, pod: &Pod) -> Container<'a> {
        eventually("the pod is let through", || self.create_container(pod).is_ok());
        self.start_privileged(pod)
    }

    /// Starts a container whose runtime's filter allows every device.
    #[track_caller]
    pub fn start_privileged(&self, pod: &Pod) -> Container<'a> {
        self.start_under(pod, &ForeignFilter::unnamed(&[], false))
    }

    /// Starts a container whose runtime's filter allows only `/dev/null` and `/dev/zero`.
    #[track_caller]
    pub fn start(&self, pod: &Pod) -> Container<'a> {
        self.start_under(pod, &ForeignFilter::unnamed(&[Node::char(1, 3), Node::char(1, 5)], true))
    }

    /// Starts a container under this filter of its runtime.
    #[track_caller]
    pub fn start_under(&self, pod: &Pod, filter: &ForeignFilter) -> Container<'a> {
        self.create_container(pod).unwrap();
        let (id, parent, is_crio) = (container_id(), self.cgroup(pod), self.runtime.flavor == Flavor::CriO);
        let prefix = if is_crio { "crio" } else { "cri-containerd" };
        let cgroup = parent.child(match self.driver {
            Driver::Systemd => format!("{prefix}-{id}.scope"),
            Driver::Cgroupfs if is_crio => format!("{prefix}-{id}"),
            Driver::Cgroupfs => id.clone(),
        });
        let (cgroups_path, innermost) = match self.driver {
            Driver::Systemd if is_crio => {
                parent.child(format!("crio-conmon-{id}.scope"));
                (format!("{}:{prefix}:{id}", self.slice(pod)), cgroup.child("container"))
            }
            Driver::Systemd => (format!("{}:{prefix}:{id}", self.slice(pod)), cgroup.clone()),
            Driver::Cgroupfs => (cgroup.path(), cgroup.clone()),
        };
        filter.attach(&innermost, Attach::Multi);
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", r#"mount -t tmpfs dev /dev; exec "$@""#, "sh"]).arg(binary("probe"));
        let probe = Probe::start(self.sandbox, &innermost, command);
        // Once it answers, it has its mounts.
        probe.make(&[]);
        let (pod_sandbox_id, name, pid) = (sandbox_id(pod), "main".into(), probe.pid().as_raw().cast_unsigned());
        let linux = nri::LinuxContainer { cgroups_path };
        let container = nri::Container { id: id.clone(), pod_sandbox_id, name, state: nri::CREATED, linux, pid };
        self.runtime.start_container(container);
        self.report_running(pod, &id);
        Container { cgroup, probe }
    }

    /// Kills the pod's containers, and removes it from the node and from the API server.
    #[track_caller]
    pub fn delete(&self, pod: &Pod) {
        self.cgroup(pod).remove();
        self.kubelet.forget(pod);
        self.runtime.remove_pod(&pod.uid);
        self.api.delete(Resource::Pods, &pod.key());
    }

    fn slice(&self, pod: &Pod) -> String {
        self.cgroup(pod).dir().file_name().unwrap().to_str().unwrap().to_owned()
    }
}

fn sandbox_id(pod: &Pod) -> String {
    pod.uid.replace('-', "").repeat(2)
}

fn container_id() -> String {
    format!("{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..))
}
