//! The drivers that `/proc/devices` lists.

use std::path::Path;

use procfs::FromBufRead;

use crate::{DeviceType, Error, Result};

/// A major, and a name that a driver has registered it under.
#[derive(Clone, Debug)]
pub(crate) struct Registered {
    pub(crate) device_type: DeviceType,
    pub(crate) major: u32,
    pub(crate) name: String,
}

impl Registered {
    /// A file that is missing or garbled is an error, since it does not show that any driver is gone.
    pub(crate) fn list(sysroot: &Path) -> Result<Vec<Self>> {
        let path = sysroot.join("proc/devices");
        let parse = |text: Vec<u8>| procfs::Devices::from_buf_read(&text[..]).map_err(std::io::Error::other);
        let all =
            std::fs::read(&path).and_then(parse).map_err(Error::cannot(format_args!("read {}", path.display())))?;
        let block = all.block_devices.into_iter().map(|it| (DeviceType::Block, it.major.cast_unsigned(), it.name));
        let char = all.char_devices.into_iter().map(|it| (DeviceType::Char, it.major, it.name));
        Ok(block.chain(char).map(|(device_type, major, name)| Self { device_type, major, name }).collect())
    }

    pub(crate) fn has(&self, device_type: DeviceType, major: u32) -> bool {
        (self.device_type, self.major) == (device_type, major)
    }
}
