//! The gRPC server: the manager's service, health checking and reflection.

mod accelerators;
mod calls;
mod receipt;
mod replies;
mod requests;
mod service;
mod status;

use std::sync::Arc;

use cgdev::{Error, Result};
use cgdev_proto::v1::API_DESCRIPTORS;
use cgdev_proto::v1::manager_server::{ManagerServer, SERVICE_NAME};
use tonic::transport::Server;
use tonic_health::ServingStatus;
use tonic_health::server::{HealthReporter, health_reporter};
use tower::util::MapResponseLayer;

pub(super) use self::accelerators::{inventory, readings};
pub(super) use self::calls::Calls;
pub(super) use self::replies::{denial, unix_nanoseconds};
use self::service::Service;
pub(super) use self::status::{Replies, failure, stopping, unavailable};
use super::Daemon;
use super::socket::Connections;

/// The largest request, in bytes. The largest policy takes a tenth of it.
const LARGEST_REQUEST: usize = 4 << 20;
/// The most calls at once on one connection. More wait.
const MOST_CALLS: u32 = 256;

/// Serves until the daemon stops and its last call has been answered.
pub(super) async fn serve(daemon: Arc<Daemon>, connections: Connections) -> Result<()> {
    let (reporter, health) = health_reporter();
    report(&daemon, &reporter).await;
    tokio::spawn(keep_reporting(Arc::clone(&daemon), reporter));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(API_DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Server::builder()
        .max_concurrent_streams(MOST_CALLS)
        .layer(MapResponseLayer::new(status::blame_the_request))
        .add_service(ManagerServer::new(Service(Arc::clone(&daemon))).max_decoding_message_size(LARGEST_REQUEST))
        .add_service(health)
        .add_service(reflection().build_v1().map_err(Error::system)?)
        // Python's and many others' clients know only this one.
        .add_service(reflection().build_v1alpha().map_err(Error::system)?)
        .serve_with_incoming_shutdown(connections, daemon.stopped())
        .await
        .map_err(Error::system)
}

async fn keep_reporting(daemon: Arc<Daemon>, reporter: HealthReporter) {
    let (mut serving, mut stopping) = (daemon.serving.subscribe(), daemon.stopping.subscribe());
    loop {
        report(&daemon, &reporter).await;
        tokio::select! { _ = serving.changed() => (), _ = stopping.changed() => () }
    }
}

async fn report(daemon: &Daemon, reporter: &HealthReporter) {
    let serving = *daemon.serving.borrow() && !*daemon.stopping.borrow();
    let status = if serving { ServingStatus::Serving } else { ServingStatus::NotServing };
    for service in ["", SERVICE_NAME] {
        reporter.set_service_status(service, status).await;
    }
}
