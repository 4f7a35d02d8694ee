//! A QEMU process that cannot outlive this one, and the choice between KVM and emulation.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// How often to look at a guest.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);
const KVM_TRIAL: Duration = Duration::from_secs(10);

/// A path by which a child process can open one of this process's files.
///
/// The files of a run have no other name, so runs cannot collide, and even a killed run leaves none behind.
pub fn path_of(file: &File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}

/// What executes the guest's instructions.
#[derive(Clone, Copy, Debug)]
pub enum Accelerator {
    Kvm,
    Tcg,
}

impl Accelerator {
    /// KVM if it boots this kernel. Inside another VM, `/dev/kvm` may open and then never run the guest.
    pub fn detect(kernel: &Path) -> Self {
        if kvm_boots(kernel).unwrap_or(false) { Self::Kvm } else { Self::Tcg }
    }

    fn options(self) -> [&'static str; 4] {
        match self {
            Self::Kvm => ["-accel", "kvm", "-cpu", "host"],
            // RDRAND spares the guest a wait for entropy.
            Self::Tcg => ["-accel", "tcg", "-cpu", "qemu64,+rdrand"],
        }
    }
}

fn kvm_boots(kernel: &Path) -> Result<bool> {
    File::options().read(true).write(true).open("/dev/kvm")?;
    if !fs::read_to_string("/proc/cpuinfo")?.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm")) {
        return Ok(false);
    }
    // With no disk, a kernel that runs gets as far as looking for its root.
    let console = tempfile::tempfile()?;
    let mut command = Qemu::command(Accelerator::Kvm, kernel, "", &console);
    Qemu::spawn(command.stderr(Stdio::null()), KVM_TRIAL)?.wait()?;
    Ok(String::from_utf8_lossy(&fs::read(path_of(&console))?).contains("Unable to mount root"))
}

/// A running QEMU, killed when dropped.
pub struct Qemu {
    child: Child,
    started: Instant,
    timeout: Duration,
}

impl Qemu {
    /// The command for a machine with no network and no disk, which ends where the guest would reboot or panics.
    pub fn command(accelerator: Accelerator, kernel: &Path, parameters: &str, console: &File) -> Command {
        // Drop does not run when this process is killed; the parent-death signal covers that.
        let mut command = Command::new("setpriv");
        command
            .args(["--pdeathsig", "KILL", "qemu-system-x86_64"])
            .args(accelerator.options())
            .args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none"])
            .args(["-smp", "2", "-m", "2G"])
            .args(["-serial", &format!("file:{}", path_of(console))])
            .args(["-append", &format!("console=ttyS0 panic=-1 {parameters}")])
            .arg("-kernel")
            .arg(kernel)
            .stdin(Stdio::null());
        command
    }

    /// Starts QEMU. Every later wait fails once `timeout` has passed from now.
    pub fn spawn(command: &mut Command, timeout: Duration) -> Result<Self> {
        Ok(Self { child: command.spawn().context("cannot start QEMU")?, started: Instant::now(), timeout })
    }

    /// QEMU's status, if it has ended.
    pub fn poll(&mut self) -> Result<Option<ExitStatus>> {
        ensure!(self.started.elapsed() < self.timeout, "the guest did not finish within {:?}", self.timeout);
        self.child.try_wait().context("cannot wait for QEMU")
    }

    /// Waits until QEMU ends.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        loop {
            if let Some(status) = self.poll()? {
                return Ok(status);
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        // Neither can fail unless the process is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
