//! The messages of NRI that the stand-in runtime sends and reads.

use std::collections::BTreeMap;

use prost::Message;

/// An event's method, and its number.
pub(super) type Event = (&'static str, i32);
pub(super) const RUN_POD_SANDBOX: Event = ("RunPodSandbox", 1);
pub(super) const REMOVE_POD_SANDBOX: Event = ("RemovePodSandbox", 3);
pub(super) const CREATE_CONTAINER: Event = ("CreateContainer", 4);
pub(super) const START_CONTAINER: Event = ("StartContainer", 6);
pub(super) const REMOVE_CONTAINER: Event = ("RemoveContainer", 11);

pub(super) const CREATED: i32 = 1;
pub(super) const RUNNING: i32 = 3;

#[derive(Message)]
pub(super) struct RegisterPluginRequest {
    #[prost(string, tag = "1")]
    pub(super) plugin_name: String,
    #[prost(string, tag = "2")]
    pub(super) plugin_idx: String,
}

#[derive(Message)]
pub(super) struct ConfigureRequest {
    #[prost(string, tag = "2")]
    pub(super) runtime_name: String,
    /// In milliseconds.
    #[prost(int64, tag = "5")]
    pub(super) request_timeout: i64,
}

#[derive(Message)]
pub(super) struct ConfigureResponse {
    #[prost(int32, tag = "2")]
    pub(super) events: i32,
}

#[derive(Message)]
pub(super) struct SynchronizeRequest {
    #[prost(message, repeated, tag = "1")]
    pub(super) pods: Vec<PodSandbox>,
    #[prost(message, repeated, tag = "2")]
    pub(super) containers: Vec<Container>,
    #[prost(bool, tag = "3")]
    pub(super) more: bool,
}

#[derive(Message)]
pub(super) struct SynchronizeResponse {
    #[prost(bool, tag = "2")]
    pub(super) more: bool,
}

/// The request of each event's own method.
#[derive(Message)]
pub(super) struct EventRequest {
    #[prost(message, required, tag = "1")]
    pub(super) pod: PodSandbox,
    #[prost(message, optional, tag = "2")]
    pub(super) container: Option<Container>,
}

#[derive(Message)]
pub(super) struct StateChangeEvent {
    #[prost(int32, tag = "1")]
    pub(super) event: i32,
    #[prost(message, required, tag = "2")]
    pub(super) pod: PodSandbox,
    #[prost(message, optional, tag = "3")]
    pub(super) container: Option<Container>,
}

#[derive(Clone, Message)]
pub(super) struct PodSandbox {
    #[prost(string, tag = "1")]
    pub(super) id: String,
    #[prost(string, tag = "2")]
    pub(super) name: String,
    #[prost(string, tag = "3")]
    pub(super) uid: String,
    #[prost(string, tag = "4")]
    pub(super) namespace: String,
    #[prost(btree_map = "string, string", tag = "5")]
    pub(super) labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "6")]
    pub(super) annotations: BTreeMap<String, String>,
    #[prost(message, required, tag = "8")]
    pub(super) linux: LinuxPodSandbox,
}

#[derive(Clone, Message)]
pub(super) struct LinuxPodSandbox {
    #[prost(string, tag = "3")]
    pub(super) cgroup_parent: String,
}

#[derive(Clone, Message)]
pub(super) struct Container {
    #[prost(string, tag = "1")]
    pub(super) id: String,
    #[prost(string, tag = "2")]
    pub(super) pod_sandbox_id: String,
    #[prost(string, tag = "3")]
    pub(super) name: String,
    #[prost(int32, tag = "4")]
    pub(super) state: i32,
    #[prost(message, required, tag = "11")]
    pub(super) linux: LinuxContainer,
    #[prost(uint32, tag = "12")]
    pub(super) pid: u32,
}

#[derive(Clone, Message)]
pub(super) struct LinuxContainer {
    #[prost(string, tag = "5")]
    pub(super) cgroups_path: String,
}
