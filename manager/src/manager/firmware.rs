//! Updates an accelerator's firmware while nobody has it and nobody can claim it.

use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::Manager;
use super::standing::Standing;
use crate::accelerator::{self, DriverError, FirmwareError, Progress};
use crate::error::Lift;
use crate::runtime::holders::OTHER_NAMESPACES;
use crate::{Access, Error, Holders, Result};

/// Lists the devices being updated, a line each. It counts only while it is locked, so a crash leaves nothing stuck.
const NOTICE: &str = "firmware";

/// The stable names of the devices whose firmware is being updated. The caller holds the store's lock.
pub(super) fn under_way(state_dir: &Path) -> Result<Vec<String>> {
    let failed = || Error::cannot("tell whether a firmware update is under way");
    let mut notice = match File::open(state_dir.join(NOTICE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        notice => notice.map_err(failed())?,
    };
    let mut names = String::new();
    match notice.try_lock_shared() {
        Ok(()) => notice.unlock().map_err(failed())?,
        Err(TryLockError::WouldBlock) => notice.read_to_string(&mut names).map(drop).map_err(failed())?,
        Err(TryLockError::Error(error)) => return Err(failed()(error)),
    }
    Ok(names.lines().map(str::to_owned).collect())
}

impl Manager {
    /// Writes `image` to one accelerator through the kernel's upload interface, and gives its stable name.
    ///
    /// It is refused while anything on the same card is claimed or open, and from a pid namespace, which hides who
    /// has it open. One update runs at a time.
    pub fn update_firmware(
        &self,
        name: &accelerator::Name,
        image: &[u8],
        progress: &mut dyn FnMut(&Progress),
    ) -> Result<accelerator::Name> {
        if image.is_empty() {
            return Err(Error::invalid(FirmwareError::EmptyImage));
        }
        let inventory = crate::names::discover(&self.config)?;
        let [device] = inventory.resolve(name).lift()?.accelerators[..] else {
            return Err(Error::invalid(format_args!("{name} is several devices; update one at a time")));
        };
        let card = inventory.card(device);
        let refuse = |why: String| Err(Error::Unavailable(format!("cannot update {}: {why}", device.name())));

        let mut transaction = self.changing()?;
        let standing = Standing::read(&mut transaction)?;
        if let Some(claim) = card.iter().flat_map(|part| standing.claims_on(&inventory, part)).next() {
            return refuse(format!("{} holds it, or part of its card, by claim {}", claim.cgroup, claim.id));
        }
        if let Some(other) = under_way(self.ledger.folder())?.first() {
            return refuse(format!("the firmware of {} is being updated", crate::Text(other)));
        }
        let post = || {
            let mut notice = File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(self.ledger.folder().join(NOTICE))?;
            notice.lock()?;
            card.iter().try_for_each(|part| writeln!(notice, "{}", part.name())).map(|()| notice)
        };
        let _notice =
            (!self.dry_run).then(post).transpose().map_err(Error::cannot("note the update in the state folder"))?;
        drop(transaction);

        let nodes = card.iter().flat_map(|part| part.nodes.iter().chain(&part.admin_nodes));
        let Holders { holders, uninspected } =
            Holders::everywhere(&nodes.map(|node| (node.node.into(), Access::all())).collect::<Vec<_>>())?;
        if let Some(holder) = holders.first() {
            return refuse(holder.to_string());
        }
        // Few hosts let even root look into every process, but from a pid namespace nearly all are hidden.
        if let Some(why) = uninspected.iter().find(|why| *why == OTHER_NAMESPACES) {
            return refuse(why.clone());
        }
        uninspected.iter().for_each(|unseen| tracing::warn!("{unseen}"));
        if !self.dry_run {
            inventory.update(device, image, progress).map_err(|error| match error {
                DriverError::Unsupported { .. } | DriverError::Firmware(FirmwareError::SeveralTargets(_)) => {
                    Error::invalid(error)
                }
                DriverError::Firmware(FirmwareError::Busy(_)) => Error::Unavailable(error.to_string()),
                DriverError::Firmware(FirmwareError::Send { .. }) | DriverError::Read { .. } => Error::system(error),
                // Once the device has the image, nobody can say that nothing has changed.
                _ => Error::Incomplete(error.to_string()),
            })?;
        }
        Ok(device.name())
    }
}
