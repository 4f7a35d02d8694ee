//! A cgroup made for one command, confined before the command's first instruction.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command};

use nix::unistd::User;

use super::Manager;
use crate::cgroup::Cgroup;
use crate::runtime::signal::broadcast;
use crate::spawn::{Identity, spawn_into};
use crate::{CgroupPath, Change, Error, Outcome, Policy, Result, Text};

/// A new child of the caller's cgroup, with a policy. Dropping it removes the cgroup, its pin and its record, if no
/// process is left in it; otherwise recovery does, once none is.
#[derive(Debug)]
pub struct Enclosure {
    manager: Manager,
    cgroup: Cgroup,
    outcome: Option<Outcome>,
}

impl Manager {
    /// Makes a child of the caller's cgroup and sets `policy` on it.
    pub fn enclose(&self, policy: Policy) -> Result<Enclosure> {
        if policy.persist {
            return Err(Error::invalid("a cgroup that is made for one command cannot have a persistent policy"));
        }
        let unseen = || Error::NoCgroup("this process is in a cgroup that cannot be seen from here".to_owned());
        let parent = self.hierarchy().own()?.ok_or_else(unseen)?;
        let name = format!("cgdev-run-{}-{:08x}", std::process::id(), uuid::Uuid::new_v4().as_fields().0);
        fs::create_dir(parent.folder().join(&name))
            .map_err(Error::cannot(format_args!("make a cgroup in {}", parent.path)))?;
        let cgroup =
            parent.child(&name)?.ok_or_else(|| Error::no_cgroup(&CgroupPath::new(parent.path.as_path().join(name))))?;
        // Recovery removes an empty enclosure only if it can take this lock.
        cgroup.try_lock();
        let mut enclosure = Enclosure { manager: self.clone(), cgroup, outcome: None };
        let change = Change::set(enclosure.cgroup(), policy);
        enclosure.outcome = self.batch_with([change], |entry| entry.transient = true)?.pop();
        Ok(enclosure)
    }
}

impl Enclosure {
    /// The cgroup, which can be the target of claims and edits.
    pub fn cgroup(&self) -> &CgroupPath {
        &self.cgroup.path
    }

    /// What setting the policy did.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref()
    }

    /// Starts `command` in the cgroup, as the user with this name or number if one is given.
    ///
    /// The outer error is cgdev's own. The inner one says that the program could not be run.
    pub fn spawn(&self, mut command: Command, user: Option<&str>) -> Result<std::io::Result<Child>> {
        if self.manager.dry_run {
            return Err(Error::invalid("a dry run confines nothing, so it starts nothing"));
        }
        let identity = user.map(|user| self.identity(user, &mut command)).transpose()?;
        let procs = File::options().write(true).open(self.cgroup.folder().join("cgroup.procs"));
        let failed = || Error::cannot(format!("start a process in {}", self.cgroup.path));
        spawn_into(command, procs.map_err(failed())?, identity).map_err(failed())
    }

    /// Fails as [`spawn`](Self::spawn) would: if there is no such user, or if the user could leave the cgroup.
    pub fn check_user(&self, user: &str) -> Result<()> {
        self.identity(user, &mut Command::new("")).map(drop)
    }

    fn identity(&self, user: &str, command: &mut Command) -> Result<Identity> {
        let number = user.parse().ok().map(nix::unistd::Uid::from_raw);
        let found =
            number.map_or_else(|| User::from_name(user), User::from_uid).map_err(Error::cannot("look the user up"))?;
        let identity = match (found, number) {
            (Some(User { name, uid, gid, dir, .. }), _) => {
                command.env("HOME", dir).env("USER", &name).env("LOGNAME", &name);
                let groups = nix::unistd::getgrouplist(&std::ffi::CString::new(name).unwrap_or_default(), gid);
                Identity { uid, gid, groups: groups.map_err(Error::cannot("look the user's groups up"))? }
            }
            (None, Some(uid)) => Identity { uid, gid: uid.as_raw().into(), groups: Vec::new() },
            (None, None) => return Err(Error::invalid(format_args!("there is no user `{}`", Text(user)))),
        };
        if !identity.uid.is_root() {
            self.check_no_way_out(&identity)?;
        }
        Ok(identity)
    }

    /// A process may move between two cgroups if it can write `cgroup.procs` of one that is above both.
    fn check_no_way_out(&self, identity: &Identity) -> Result<()> {
        let mut next = self.cgroup.parent()?;
        while let Some(ancestor) = next {
            let procs = fs::metadata(ancestor.folder().join("cgroup.procs"));
            let procs = procs.map_err(Error::cannot(format_args!("read cgroup {}", ancestor.path)))?;
            let in_group = identity.groups.iter().chain([&identity.gid]).any(|gid| gid.as_raw() == procs.gid());
            // An owner can give itself write access.
            if procs.uid() == identity.uid.as_raw() || procs.mode() & if in_group { 0o022 } else { 0o002 } != 0 {
                return Err(Error::invalid(format_args!(
                    "user {} can move processes within {}, and so out from under the filter; start cgdev elsewhere, \
                     as with `systemd-run --scope cgdev run`",
                    identity.uid, ancestor.path
                )));
            }
            next = ancestor.parent()?;
        }
        Ok(())
    }

    /// Sends the signal with this number to every process in the cgroup and below it.
    pub fn signal(&self, signal: i32) -> Result<()> {
        broadcast(&self.cgroup, signal)
    }

    /// Removes the cgroup, which must be empty, and then its pin, its record and its claims.
    pub fn close(mut self) -> Result<()> {
        self.clean_up()
    }

    /// The cgroup goes first, so that it is never there without its filter.
    fn clean_up(&mut self) -> Result<()> {
        if self.manager.hierarchy().find(self.cgroup.id, &self.cgroup.path)?.is_some() {
            self.cgroup.remove()?;
        }
        if self.outcome.take().is_none() {
            return Ok(());
        }
        let mut transaction = self.manager.changing()?;
        let key = transaction.key(self.cgroup.id);
        if transaction.store().contains(&key) { transaction.prune(&[key]) } else { Ok(()) }
    }
}

/// The cgroup's folder.
impl AsFd for Enclosure {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.cgroup.as_fd()
    }
}

impl Drop for Enclosure {
    fn drop(&mut self) {
        let _ = self.clean_up();
    }
}
