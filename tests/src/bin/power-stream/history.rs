//! A seeded, endless list of changes, and what the kernel should permit after each.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cgdev::{Change, Device, Policy, Verdict};
use fastrand::Rng;

/// How many cgroups the changes are spread over.
pub const CGROUPS: usize = 6;
/// The major of the devices. Change number N is the only one that grants minor N, so it leaves a mark of its own.
pub const MAJOR: u32 = 60;

/// For each cgroup the minors that it may read, or `None` if it is unconfined.
pub type Permitted = [Option<BTreeSet<u32>>; CGROUPS];

/// A place in the list.
#[derive(Clone)]
pub struct History {
    rng: Rng,
    parent: PathBuf,
    /// How many changes have been made.
    pub made: u32,
    /// What holds after them.
    pub permitted: Permitted,
}

impl History {
    /// The start of a list of changes to the children of a cgroup.
    pub fn new(seed: u64, parent: &Path) -> Self {
        Self { rng: Rng::with_seed(seed), parent: parent.into(), made: 0, permitted: Permitted::default() }
    }

    /// The full path of one of the cgroups.
    pub fn cgroup(&self, index: usize) -> PathBuf {
        self.parent.join(index.to_string())
    }

    /// Moves on by one change, and gives it as a batch.
    pub fn advance(&mut self) -> Result<Vec<Change>> {
        self.made += 1;
        let index = self.rng.usize(..CGROUPS);
        let cgroup = self.cgroup(index);
        Ok(match (self.rng.u8(..10), &mut self.permitted[index]) {
            (0, permitted @ Some(_)) => {
                *permitted = None;
                vec![Change::remove(&*cgroup)]
            }
            (1..3, Some(minors)) if minors.len() > 1 => vec![Change::deny(&*cgroup, minors.pop_first().map(device))],
            (1..7, Some(minors)) => {
                minors.insert(self.made);
                vec![Change::allow(&*cgroup, [device(self.made)])]
            }
            (7, _) => vec![self.set(index)?, self.set((index + 1) % CGROUPS)?],
            _ => vec![self.set(index)?],
        })
    }

    fn set(&mut self, index: usize) -> Result<Change> {
        self.permitted[index] = Some([self.made].into());
        let mut policy = Policy::new(Verdict::Deny).allow(device(self.made)).persistent();
        // Long names that never resolve make records of many blocks, which can tear and soon call for a compaction.
        for number in 0..if self.rng.u8(..3) == 0 { 0 } else { self.rng.u32(..48) } {
            let name = format!("/absent/{number}{}", format!("/{}", "x".repeat(199)).repeat(19));
            policy = policy.allow(name.parse::<Device>()?.optional(true));
        }
        Ok(Change::set(&*self.cgroup(index), policy))
    }
}

fn device(minor: u32) -> Device {
    format!("c {MAJOR}:{minor} r").parse().expect("a minor is in range")
}
