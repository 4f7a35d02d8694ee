//! The three calls that device filters judge.

use std::fs;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};

use crate::Node;

/// A system call on a device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    /// `open(2)` for `r`, `w` or `rw`. The caller answers for the device being harmless.
    Open(PathBuf, String),
    /// `access(2)` for `r`, `w`, `rw` or nothing.
    Access(PathBuf, String),
    /// `mknod(2)`. The node is removed again.
    Mknod(PathBuf, Node),
}

/// What came of a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// It got past the filters: it worked, or found no driver.
    Permitted,
    /// A filter refused it.
    Denied,
    /// It failed with this error, which says nothing about the filters.
    Failed(String),
}

impl Call {
    /// Makes the call in this process.
    pub fn make(&self) -> Answer {
        let result = match self {
            Self::Open(path, bits) => {
                let mode = match (bits.contains('r'), bits.contains('w')) {
                    (true, true) => OFlag::O_RDWR,
                    (false, true) => OFlag::O_WRONLY,
                    _ => OFlag::O_RDONLY,
                };
                open(path, mode | OFlag::O_NOCTTY | OFlag::O_NONBLOCK, Mode::empty()).map(drop)
            }
            Self::Access(path, bits) => {
                let mut mode = AccessFlags::F_OK;
                mode.set(AccessFlags::R_OK, bits.contains('r'));
                mode.set(AccessFlags::W_OK, bits.contains('w'));
                access(path, mode)
            }
            Self::Mknod(path, node) => node.make(path).map(|()| _ = fs::remove_file(path)),
        };
        match result {
            Ok(()) | Err(Errno::ENXIO | Errno::ENODEV) => Answer::Permitted,
            Err(Errno::EPERM) => Answer::Denied,
            Err(error) => Answer::Failed(error.to_string()),
        }
    }
}
