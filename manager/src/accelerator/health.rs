//! A device's condition, and the checks that any PCI device offers.

use std::fmt;

use cgdev_state::Text;
use serde::Serialize;

use super::{Accelerator, DriverError, sysfs};

/// What the checks say of a device. Variants sort from best to worst.
///
/// A reason carries the fault's count or its place in the kernel log, so a new fault reads differently from one that
/// an operator has already dealt with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "status", content = "reason", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Health {
    /// At least one check ran, and none found a fault.
    Healthy,
    /// No check exists, or one could not run. The device may still be handed out.
    Unknown(String),
    /// The device works, but cannot be used as it is set up.
    Misconfigured(String),
    /// The device has a fault that may pass.
    Unhealthy(String),
    /// The device has a fault that needs an operator.
    Fatal(String),
}

impl Health {
    /// One word for a table.
    pub fn status(&self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Unknown(_) => "unknown",
            Self::Misconfigured(_) => "misconfigured",
            Self::Unhealthy(_) => "unhealthy",
            Self::Fatal(_) => "fatal",
        }
    }

    /// Why it is not healthy.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Healthy => None,
            Self::Unknown(reason) | Self::Misconfigured(reason) | Self::Unhealthy(reason) | Self::Fatal(reason) => {
                Some(reason)
            }
        }
    }

    /// Whether the device may be handed out.
    pub fn is_usable(&self) -> bool {
        matches!(self, Self::Healthy | Self::Unknown(_))
    }

    /// The worst of several findings, with the reasons of all the faults.
    pub(super) fn worst(findings: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut findings: Vec<_> = findings.into_iter().collect();
        findings.sort();
        findings.dedup();
        let mut worst = findings.pop()?;
        if let Self::Misconfigured(reason) | Self::Unhealthy(reason) | Self::Fatal(reason) = &mut worst {
            for other in findings.iter().rev().filter(|other| !other.is_usable()).filter_map(Self::reason) {
                reason.push_str("; ");
                reason.push_str(other);
            }
        }
        Some(worst)
    }

    /// Judges a count of errors that corrupted data.
    pub(super) fn from_uncorrected(count: u64, what: &str) -> Self {
        if count == 0 { Self::Healthy } else { Self::Unhealthy(format!("uncorrected {what} errors: {count}")) }
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.status())?;
        self.reason().map_or(Ok(()), |reason| write!(f, ": {}", Text(reason)))
    }
}

/// Adds the bus's view of `device` to a driver's own findings.
pub(super) fn conclude(device: &Accelerator, own: impl IntoIterator<Item = Health>) -> Result<Health, DriverError> {
    Health::worst(own.into_iter().chain(on_the_bus(device)))
        .ok_or_else(|| DriverError::unsupported(device, "health checks"))
}

fn on_the_bus(device: &Accelerator) -> Option<Health> {
    let dir = device.sysfs.as_ref()?;
    if matches!(dir.try_exists(), Ok(false)) {
        return Some(Health::Fatal("it has vanished from the bus".to_owned()));
    }
    let counts = match sysfs::read(&dir.join("aer_dev_fatal")) {
        Ok(counts) => counts?,
        Err(error) => return Some(Health::Unknown(error.to_string())),
    };
    Some(match sysfs::field(&counts, "TOTAL_ERR_FATAL", ' ')?.parse::<u64>().ok()? {
        0 => Health::Healthy,
        count => Health::Fatal(format!("fatal PCIe (AER) errors: {count}")),
    })
}
