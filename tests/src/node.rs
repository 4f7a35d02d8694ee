//! Device nodes, and which of them are safe to open.

use std::fmt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::str::FromStr;
use std::sync::LazyLock;

use anyhow::{Context, bail, ensure};
use nix::sys::stat::{Mode, SFlag, major, makedev, minor, mknod};
use serde::{Deserialize, Serialize};

/// A device's type and numbers. As text it is `c 60:1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Node {
    /// Whether it is a block device rather than a character device.
    pub block: bool,
    /// The major number.
    pub major: u32,
    /// The minor number.
    pub minor: u32,
}

impl Node {
    /// A character device.
    pub const fn char(major: u32, minor: u32) -> Self {
        Self { block: false, major, minor }
    }

    /// A block device.
    pub const fn block(major: u32, minor: u32) -> Self {
        Self { block: true, major, minor }
    }

    /// The device that a path leads to.
    pub fn at(path: &Path) -> anyhow::Result<Self> {
        let found = path.metadata().with_context(|| path.display().to_string())?;
        let block = found.file_type().is_block_device();
        ensure!(block || found.file_type().is_char_device(), "{} is no device", path.display());
        Ok(Self { block, major: major(found.rdev()).try_into()?, minor: minor(found.rdev()).try_into()? })
    }

    /// Makes a node for it.
    pub fn make(self, path: &Path) -> nix::Result<()> {
        let kind = if self.block { SFlag::S_IFBLK } else { SFlag::S_IFCHR };
        mknod(path, kind, Mode::from_bits_truncate(0o666), makedev(self.major.into(), self.minor.into()))
    }

    /// Whether opening it does nothing: it is null, zero, full or random, or has no driver.
    ///
    /// An open also loads the module that serves a major, so only majors that no module serves count as driverless:
    /// those kept for local use, and those above what a driver can register.
    pub fn is_safe_to_open(self) -> bool {
        static DRIVERS: LazyLock<Vec<u32>> = LazyLock::new(|| {
            let listing = std::fs::read_to_string("/proc/devices").unwrap();
            listing.lines().filter_map(|line| line.split_whitespace().next()?.parse().ok()).collect()
        });
        match self.major {
            1 => !self.block && matches!(self.minor, 3 | 5 | 7..=9),
            60..=63 | 120..=127 | 512.. => !DRIVERS.contains(&self.major),
            _ => false,
        }
    }
}

impl FromStr for Node {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let [kind @ ("b" | "c"), major, minor] = text.split([' ', ':']).collect::<Vec<_>>()[..] else {
            bail!("`{text}` is not like `c 60:1`");
        };
        Ok(Self { block: kind == "b", major: major.parse().context("major")?, minor: minor.parse().context("minor")? })
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}:{}", if self.block { 'b' } else { 'c' }, self.major, self.minor)
    }
}
