//! The kernel's own devices controller of cgroup v1, mounted beside cgroup v2.

use std::path::{Path, PathBuf};
use std::{fs, io};

use cgdev_tests::{Probe, Sandbox, mount_new};

use crate::judge::rule::Rule;

/// A cgroup of the v1 hierarchy. Dropping it moves its processes out, and removes it.
pub struct V1Cgroup {
    mount: PathBuf,
    dir: PathBuf,
}

impl V1Cgroup {
    /// A new child of the hierarchy's root, which permits everything.
    pub fn new(sandbox: &Sandbox) -> Self {
        let mount = sandbox.path("v1");
        if !mount.exists() {
            mount_new("cgroup", &mount, "devices");
        }
        Self::below(&mount, &mount)
    }

    /// A new child, which starts with a copy of this one's list.
    pub fn child(&self) -> Self {
        Self::below(&self.mount, &self.dir)
    }

    fn below(mount: &Path, parent: &Path) -> Self {
        let dir = parent.join(fastrand::u64(..).to_string());
        fs::create_dir(&dir).unwrap();
        Self { mount: mount.into(), dir }
    }

    /// Moves a probe in. Its cgroup of v2 stays the same.
    pub fn admit(&self, probe: &Probe<'_>) {
        fs::write(self.dir.join("cgroup.procs"), probe.pid().to_string()).unwrap();
    }

    /// Writes to `devices.allow` or `devices.deny`.
    pub fn write(&self, rule: Rule) -> io::Result<()> {
        fs::write(self.dir.join(format!("devices.{}", rule.verdict())), rule.entry())
    }

    /// The path of `devices.list`.
    pub fn list(&self) -> PathBuf {
        self.dir.join("devices.list")
    }
}

impl Drop for V1Cgroup {
    fn drop(&mut self) {
        for pid in fs::read_to_string(self.dir.join("cgroup.procs")).unwrap_or_default().lines() {
            let _ = fs::write(self.mount.join("cgroup.procs"), pid);
        }
        let _ = fs::remove_dir(&self.dir);
    }
}
