//! A cgroup with nearly the longest name that the kernel takes.

use std::fs::File;

use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::Cgroup;

/// A child that has no usable path, and so has to be removed from inside its parent.
#[derive(Debug)]
pub struct LongChild(File, String);

impl LongChild {
    /// Makes one.
    pub fn of(parent: &Cgroup) -> Self {
        let child = Self(File::open(parent.dir()).unwrap(), "n".repeat(4090));
        mkdirat(&child.0, &*child.1, Mode::S_IRWXU).unwrap();
        child
    }
}

impl Drop for LongChild {
    fn drop(&mut self) {
        let _ = unlinkat(&self.0, &*self.1, UnlinkatFlags::RemoveDir);
    }
}
