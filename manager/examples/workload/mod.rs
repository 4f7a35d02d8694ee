//! What the examples confine: a scratch cgroup with a real process in it, which opens devices on request.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

/// Answers each path on its input with a line: `opened`, or the shell's complaint.
const OPENER: &str = r#"while read -r device; do (exec <"$device") 2>&1 && echo opened; done"#;

/// A new child of this process's cgroup, and a shell inside it. Dropping it removes both.
pub struct Workload {
    cgroup: PathBuf,
    shell: Child,
}

impl Workload {
    pub fn start(name: &str) -> io::Result<Self> {
        let cgroup = own_cgroup()?.join(format!("cgdev-{name}-{}", std::process::id()));
        let mut command = Command::new("sh");
        let shell =
            command.args(["-c", OPENER]).env("LC_ALL", "C").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let workload = Self { cgroup, shell };
        fs::create_dir(&workload.cgroup)?;
        fs::write(workload.cgroup.join("cgroup.procs"), workload.shell.id().to_string())?;
        Ok(workload)
    }

    pub fn cgroup(&self) -> &Path {
        &self.cgroup
    }

    /// Has the process open a device for reading, and prints and gives the kernel's verdict.
    pub fn can_open(&mut self, device: &str) -> io::Result<bool> {
        let (Some(requests), Some(replies)) = (&mut self.shell.stdin, &mut self.shell.stdout) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        writeln!(requests, "{device}")?;
        let mut reply = String::new();
        BufReader::new(replies).read_line(&mut reply)?;
        let verdict = reply.trim_end().rsplit(": ").next().unwrap_or_default();
        println!("  open {device}: {verdict}");
        match verdict {
            "opened" => Ok(true),
            "Operation not permitted" => Ok(false),
            _ => Err(io::Error::other(format!("no verdict on {device}: {reply}"))),
        }
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        let _ = self.shell.kill().and_then(|()| self.shell.wait());
        // A process that has been reaped may keep its cgroup busy for a moment longer.
        while fs::remove_dir(&self.cgroup).is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy) {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

fn own_cgroup() -> io::Result<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let path = memberships.lines().find_map(|line| line.strip_prefix("0::/"));
    let mounts = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
    let mount = mounts.into_iter().find(|mount| mount.join("cgroup.controllers").exists());
    mount.zip(path).map(|(mount, path)| mount.join(path)).ok_or_else(|| io::Error::other("this host has no cgroup2"))
}
