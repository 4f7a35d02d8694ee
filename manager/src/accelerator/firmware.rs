//! Firmware updates through the kernel's upload interface, `/sys/class/firmware/NAME` (Linux 5.19).

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use cgdev_state::Text;
use serde::Serialize;

use super::{Accelerator, DriverError, Host, sysfs};

const IDLE: &str = "idle";
const CHUNK: usize = 64 * 1024;
const POLL: Duration = Duration::from_millis(20);
/// Programming a flash takes some FPGAs most of an hour, with no sign of progress.
const STALL_LIMIT: Duration = Duration::from_secs(2 * 60 * 60);

/// How far an update has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Progress {
    /// `sending` while the image goes to the kernel; then the device's own word, such as `programming`.
    pub stage: String,
    /// The bytes that this stage has dealt with.
    pub done_bytes: u64,
    /// The image's size.
    pub total_bytes: u64,
}

impl Progress {
    /// A report for a driver to pass to its caller.
    pub fn new(stage: impl Into<String>, done_bytes: u64, total_bytes: u64) -> Self {
        Self { stage: stage.into(), done_bytes, total_bytes }
    }
}

/// Why an update did not succeed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FirmwareError {
    /// The kernel would ignore the image and repeat the last upload's result.
    #[error("the firmware image is empty")]
    EmptyImage,
    /// The device has several upload entries, and the wrong one could ruin it.
    #[error("the device has several firmware targets ({}): use the vendor's tool to pick one", Text(.0.join(", ")))]
    SeveralTargets(Vec<String>),
    /// Another upload is under way.
    #[error("another firmware upload is under way at {}: wait for it to end", Text(.0.display()))]
    Busy(PathBuf),
    /// The image never reached the device.
    #[error("cannot send the firmware image through {}: {error}", Text(.path.display()))]
    #[non_exhaustive]
    Send {
        /// The file that failed.
        path: PathBuf,
        /// The system's answer.
        error: io::Error,
    },
    /// The device reported a failure.
    #[error("the device failed the update while {}: {}", Text(.stage), Text(.error))]
    #[non_exhaustive]
    Device {
        /// The stage, such as `programming`.
        stage: String,
        /// The device's error, such as `flash-wearout`.
        error: String,
    },
    /// The upload began, and its result could not be learned.
    #[error(
        "the result of the update is unknown ({}): read `status` and `error` in {} before using the device",
        Text(.reason),
        Text(.entry.display())
    )]
    #[non_exhaustive]
    Unknown {
        /// The upload entry.
        entry: PathBuf,
        /// What went wrong.
        reason: String,
    },
}

/// Sends `image` through the upload entry of `device`.
pub(super) fn upload(
    host: &Host,
    device: &Accelerator,
    image: &[u8],
    progress: &mut dyn FnMut(&Progress),
) -> Result<(), DriverError> {
    let entry = Entry::of(host, device)?;
    if image.is_empty() {
        return Err(FirmwareError::EmptyImage.into());
    }
    let _lock = entry.lock()?;
    if let Err(error) = entry.send(image, progress) {
        // Frees the kernel's copy. If that fails too, the next upload starts afresh anyway.
        let _ = entry.command("loading", "-1");
        return Err(error.into());
    }
    Ok(entry.wait(image.len() as u64, progress)?)
}

struct Entry(PathBuf);

impl Entry {
    /// The entry registered by the device, or by a part of it such as its board controller.
    fn of(host: &Host, device: &Accelerator) -> Result<Self, DriverError> {
        let unsupported = || DriverError::unsupported(device, "firmware updates through the kernel");
        let hardware = device.sysfs.as_ref().ok_or_else(unsupported)?;
        let hardware = fs::canonicalize(hardware).map_err(|error| DriverError::read(hardware, error))?;
        let class = host.path("sys/class/firmware");
        let mut names = sysfs::list(&class)?;
        // Entries without `status` are the kernel asking for a file, not offering an upload.
        names.retain(|name| {
            let entry = class.join(name);
            entry.join("status").exists()
                && fs::canonicalize(entry.join("device")).is_ok_and(|owner| owner.starts_with(&hardware))
        });
        match &names[..] {
            [] => Err(unsupported()),
            [name] => Ok(Self(class.join(name))),
            _ => Err(FirmwareError::SeveralTargets(names).into()),
        }
    }

    /// During an upload, writes to `loading` succeed and do nothing, so being first must be settled beforehand.
    fn lock(&self) -> Result<File, FirmwareError> {
        let path = self.0.join("status");
        let failed = |error| FirmwareError::Send { path: path.clone(), error };
        let lock = File::open(&path).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) if self.read("status").map_err(failed)? == IDLE => Ok(lock),
            Ok(()) | Err(TryLockError::WouldBlock) => Err(FirmwareError::Busy(self.0.clone())),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }

    fn send(&self, image: &[u8], progress: &mut dyn FnMut(&Progress)) -> Result<(), FirmwareError> {
        self.command("loading", "1")?;
        let path = self.0.join("data");
        let failed = |error| FirmwareError::Send { path: path.clone(), error };
        let mut data = open_to_write(&path).map_err(failed)?;
        let mut sent = 0;
        for chunk in image.chunks(CHUNK) {
            data.write_all(chunk).map_err(failed)?;
            sent += chunk.len() as u64;
            progress(&Progress::new("sending", sent, image.len() as u64));
        }
        self.command("loading", "0")
    }

    fn wait(&self, total: u64, progress: &mut dyn FnMut(&Progress)) -> Result<(), FirmwareError> {
        let unknown = |reason: String| FirmwareError::Unknown { entry: self.0.clone(), reason };
        let read = |file| self.read(file).map_err(|error| unknown(format!("{file}: {error}")));
        let (mut last, mut changed) = (None, Instant::now());
        loop {
            let stage = read("status")?;
            if stage == IDLE {
                break;
            }
            let remaining = sysfs::number(self.0.join("remaining_size")).unwrap_or(total);
            let now = Progress::new(stage, total.saturating_sub(remaining), total);
            if last.as_ref() != Some(&now) {
                progress(&now);
                (last, changed) = (Some(now), Instant::now());
            } else if changed.elapsed() > STALL_LIMIT {
                // Not cancelled: interrupting a flash is for an operator to decide.
                return Err(unknown(format!("no progress for {} minutes", STALL_LIMIT.as_secs() / 60)));
            }
            thread::sleep(POLL);
        }
        let report = read("error")?;
        if report.is_empty() {
            return Ok(());
        }
        let (stage, error) = report.split_once(':').unwrap_or(("updating", &report));
        Err(FirmwareError::Device { stage: stage.to_owned(), error: error.to_owned() })
    }

    fn read(&self, file: &str) -> io::Result<String> {
        Ok(fs::read_to_string(self.0.join(file))?.trim().to_owned())
    }

    fn command(&self, file: &str, value: &str) -> Result<(), FirmwareError> {
        let path = self.0.join(file);
        let written = open_to_write(&path).and_then(|mut file| file.write_all(value.as_bytes()));
        written.map_err(|error| FirmwareError::Send { path, error })
    }
}

fn open_to_write(path: &Path) -> io::Result<File> {
    File::options().write(true).truncate(true).open(path)
}
