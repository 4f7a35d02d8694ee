//! A guest with a disk of its own, which runs one job each time it boots. `guest/run-job` is the other side.

use std::fs::{self, File};
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

use super::image::Image;
use super::qemu::{Accelerator, Qemu, path_of};

const KERNEL_PARAMETERS: &[&str] = &[
    "root=/dev/nvme0n1 rootfstype=ext4 rootwait rw",
    "systemd.unified_cgroup_hierarchy=1 systemd.unit=multi-user.target",
    // Under emulation, on a busy host, the check of the timer interrupt can fail and panic the kernel.
    "no_timer_check",
    // These only save time.
    "quiet cryptomgr.notests audit=0 i8042.noaux i8042.nokbd",
];

/// How much of the console to show when the guest itself fails.
const CONSOLE_LINES: usize = 40;

/// A machine whose disk lasts from boot to boot, until it is dropped.
pub struct Machine {
    image: Image,
    disk: File,
    accelerator: Accelerator,
    timeout: Duration,
}

impl Machine {
    /// A machine with a copy of the image's disk. `timeout` bounds each boot.
    pub fn new(sh: &Shell, image: Image, timeout: Duration) -> Result<Self> {
        let disk = tempfile::tempfile()?;
        let (pristine, copy) = (image.disk(), path_of(&disk));
        cmd!(sh, "cp --reflink=auto {pristine} {copy}").quiet().run()?;
        Ok(Self { accelerator: Accelerator::detect(&image.kernel()), image, disk, timeout })
    }

    /// Boots, and copies the output of the payload's job to standard output. Fails unless the job succeeds.
    pub fn boot(&self, payload: &File) -> Result<Finished> {
        eprintln!("booting the guest (accelerator: {:?})", self.accelerator);
        let (console, output, status) = (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);

        let mut command = Qemu::command(self.accelerator, &self.image.kernel(), &KERNEL_PARAMETERS.join(" "), &console);
        for port in [&output, &status] {
            command.args(["-serial", &format!("file:{}", path_of(port))]);
        }
        // Newer kernels name the disks of one bus in no fixed order, so each has a bus of its own.
        for (id, disk, device) in [("root", &self.disk, "nvme,serial=cgdev"), ("payload", payload, "virtio-blk-pci")] {
            command.args(["-drive", &format!("id={id},if=none,format=raw,cache=unsafe,file={}", path_of(disk))]);
            command.args(["-device", &format!("{device},drive={id}")]);
        }

        let mut qemu = Qemu::spawn(&mut command, self.timeout)?;
        let code = follow(&mut qemu, &output, &status).inspect_err(|_| show_end_of(&console))?;
        ensure!(code == 0, "the guest's job failed with status {code}");
        Ok(Finished { qemu, console })
    }
}

/// A guest whose job has succeeded. Dropping it cuts the power.
pub struct Finished {
    qemu: Qemu,
    console: File,
}

impl Finished {
    /// Lets the guest stop its services and unmount its disk.
    pub fn shut_down(mut self) -> Result<()> {
        let status = self.qemu.wait().inspect_err(|_| show_end_of(&self.console))?;
        ensure!(status.success(), "QEMU failed while the guest shut down ({status})");
        Ok(())
    }
}

/// Streams the job's output until the guest reports its exit status.
fn follow(qemu: &mut Qemu, mut output: &File, status: &File) -> Result<u8> {
    loop {
        // In this order, nothing that was written before the status or before QEMU's end is missed.
        let ended = qemu.poll()?;
        let report = fs::read_to_string(path_of(status))?;
        io::copy(&mut output, &mut io::stdout())?;
        io::stdout().flush()?;

        if report.ends_with('\n') {
            return report.trim().parse().with_context(|| format!("the guest reported {report:?}, not a status"));
        }
        if let Some(status) = ended {
            bail!("the guest stopped before its job finished (QEMU: {status})");
        }
    }
}

fn show_end_of(console: &File) {
    let bytes = fs::read(path_of(console)).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    for line in text.lines().skip(text.lines().count().saturating_sub(CONSOLE_LINES)) {
        eprintln!("console: {line}");
    }
}
