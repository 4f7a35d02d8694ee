//! The daemon's API, as blocking calls.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use cgdev_proto::v1::manager_client::ManagerClient;
use cgdev_proto::v1::{self, change, release_claims_request};
use cgdev_tests::Cgroup;
use tokio::runtime::Runtime;
use tonic::transport::Channel;

pub struct Client {
    client: ManagerClient<Channel>,
    denials: Arc<AtomicU64>,
    /// It runs only during a call, and reads the stream of denials then.
    runtime: Runtime,
}

impl Client {
    /// Connects, and watches denials from now on.
    pub fn connect(socket: &Path) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut client = runtime.block_on(ManagerClient::connect(format!("unix://{}", socket.display())))?;
        let mut stream = runtime.block_on(client.watch_denials(v1::WatchDenialsRequest::default()))?.into_inner();
        runtime.block_on(stream.message())?;
        let denials = Arc::new(AtomicU64::new(0));
        let seen = Arc::clone(&denials);
        runtime.spawn(async move {
            while let Ok(Some(message)) = stream.message().await {
                seen.fetch_add(message.denials.len() as u64, Ordering::Relaxed);
            }
        });
        Ok(Self { client, denials, runtime })
    }

    /// How many denials the daemon has reported.
    pub fn denials(&self) -> u64 {
        self.denials.load(Ordering::Relaxed)
    }

    pub fn apply(&mut self, cgroup: &Cgroup, action: change::Action) -> Result<()> {
        let changes = vec![v1::Change { target: cgroup.to_string(), action: Some(action) }];
        let reply = self.runtime.block_on(self.client.apply(v1::ApplyRequest { changes, dry_run: false }));
        reply.map(drop).with_context(|| format!("cannot change {cgroup}"))
    }

    /// Claims one GPU, and gives the claim's id.
    pub fn claim(&mut self, cgroup: &Cgroup) -> Result<String> {
        let (target, requests) = (cgroup.to_string(), vec!["gpu:1".to_owned()]);
        let request = v1::CreateClaimRequest { target, requests, ..Default::default() };
        let grant = self.runtime.block_on(self.client.create_claim(request)).context("cannot claim a GPU")?;
        Ok(grant.into_inner().claim.context("a grant has no claim")?.id)
    }

    pub fn release(&mut self, id: String) -> Result<()> {
        let request = v1::ReleaseClaimsRequest { which: Some(release_claims_request::Which::Id(id)), dry_run: false };
        self.runtime.block_on(self.client.release_claims(request)).map(drop).context("cannot release a claim")
    }
}
