//! NRI's messages, with only the fields that are used.

use std::collections::BTreeMap;

use prost::Message;

pub(super) const RUN_POD_SANDBOX: i32 = 1;
pub(super) const CREATE_CONTAINER: i32 = 4;
pub(super) const START_CONTAINER: i32 = 6;

#[derive(Message)]
pub(super) struct Registration {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(string, tag = "2")]
    pub(super) index: String,
}

#[derive(Message)]
pub(super) struct Configure {
    #[prost(uint64, tag = "5")]
    pub(super) request_timeout_milliseconds: u64,
}

#[derive(Message)]
pub(super) struct Configured {
    /// Event N is bit N-1.
    #[prost(int32, tag = "2")]
    pub(super) events: i32,
}

#[derive(Message)]
pub(super) struct Synchronize {
    #[prost(message, repeated, tag = "1")]
    pub(super) pods: Vec<Sandbox>,
    #[prost(message, repeated, tag = "2")]
    pub(super) containers: Vec<Container>,
    #[prost(bool, tag = "3")]
    pub(super) more: bool,
}

#[derive(Message)]
pub(super) struct Synchronized {
    #[prost(bool, tag = "2")]
    pub(super) more: bool,
}

/// The request of `RunPodSandbox`, `CreateContainer` or `StartContainer`.
#[derive(Message)]
pub(super) struct Start {
    #[prost(message, optional, tag = "1")]
    pub(super) pod: Option<Sandbox>,
    #[prost(message, optional, tag = "2")]
    pub(super) container: Option<Container>,
}

/// How runtimes before NRI 0.12 send the first and the last of those.
#[derive(Message)]
pub(super) struct StateChange {
    #[prost(int32, tag = "1")]
    pub(super) event: i32,
    #[prost(message, optional, tag = "2")]
    pub(super) pod: Option<Sandbox>,
    #[prost(message, optional, tag = "3")]
    pub(super) container: Option<Container>,
}

#[derive(Message)]
pub(super) struct Sandbox {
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
}

#[derive(Message)]
pub(super) struct Container {
    #[prost(string, tag = "1")]
    pub(super) id: String,
    #[prost(string, tag = "2")]
    pub(super) sandbox_id: String,
}
