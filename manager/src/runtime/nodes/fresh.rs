//! Makes files in a folder that someone hostile also writes to.
//!
//! Neither `mknod` nor `mkdir` returns a descriptor, so the name has to be opened again and may by then be another
//! file's. Files are therefore made with no permissions, and only one that is still ours and blank is taken as made.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;

use cgdev_state::{DeviceType, Node};
use rustix::fs::{self as sys, AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Uid};
use rustix::io::Errno;
use rustix::process::geteuid;
use uuid::Uuid;

use super::{Obstacle, SAME_MOUNT, open};
use crate::host::path_of;

/// A node under a temporary name, which is removed on drop.
pub(super) struct Staged<'a> {
    pub(super) file: OwnedFd,
    entry: Entry<'a>,
}

struct Entry<'a> {
    folder: &'a OwnedFd,
    name: String,
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        // The name is random, so once the node has been renamed there is nothing under it.
        let _ = sys::unlinkat(self.folder, &self.name, AtFlags::empty());
    }
}

impl<'a> Staged<'a> {
    pub(super) fn new(folder: &'a OwnedFd, node: Node) -> Result<Self, Obstacle> {
        let file_type = match node.device_type() {
            DeviceType::Block => FileType::BlockDevice,
            DeviceType::Char => FileType::CharacterDevice,
        };
        Self::of_numbers(folder, file_type, sys::makedev(node.major(), node.minor()))
    }

    fn of_numbers(folder: &'a OwnedFd, file_type: FileType, device: sys::Dev) -> Result<Self, Obstacle> {
        let entry = Entry { folder, name: format!(".cgdev-{}", Uuid::new_v4().simple()) };
        sys::mknodat(folder, &entry.name, file_type, Mode::empty(), device)?;
        let file = open(folder, &entry.name, OFlags::NOFOLLOW, SAME_MOUNT)?;
        let stat = sys::fstat(&file)?;
        if FileType::from_raw_mode(stat.st_mode) != file_type || stat.st_rdev != device || !is_blank(&stat) {
            return Err(Obstacle::Replaced);
        }
        Ok(Self { file, entry })
    }

    /// Gives the node its name, unless that is taken.
    pub(super) fn name(self, name: &OsStr) -> Result<(), Errno> {
        sys::renameat_with(self.entry.folder, &self.entry.name, self.entry.folder, name, RenameFlags::NOREPLACE)
    }
}

/// Fails if nodes in `folder` cannot be opened.
///
/// No flag shows that a filesystem was mounted in a user namespace, so this tries it, on device 0:0: that has no driver
/// to disturb, and no filter applies to it.
pub(super) fn check_nodes_work(folder: &OwnedFd) -> Result<(), Obstacle> {
    let probe = Staged::of_numbers(folder, FileType::CharacterDevice, 0)?;
    sys::chmod(path_of(&probe.file), Mode::RUSR)?;
    match sys::open(path_of(&probe.file), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()) {
        Ok(_) | Err(Errno::NXIO | Errno::NODEV) => Ok(()),
        Err(Errno::ACCESS) => Err(Obstacle::Useless),
        Err(errno) => Err(errno.into()),
    }
}

/// Opens the folder `name`, having made it for `owner` if it was not there.
pub(super) fn folder(parent: &OwnedFd, name: &OsStr, owner: (Uid, Gid)) -> Result<OwnedFd, Obstacle> {
    let made = match sys::mkdirat(parent, name, Mode::empty()) {
        Err(Errno::EXIST) => false,
        made => made.map(|()| true)?,
    };
    let folder = open(parent, name, OFlags::DIRECTORY, SAME_MOUNT)?;
    if made {
        if !is_blank(&sys::fstat(&folder)?) {
            return Err(Obstacle::Replaced);
        }
        give(&folder, owner, Mode::from_raw_mode(0o755))?;
    }
    Ok(folder)
}

/// Sets the owner and mode of the very file that an `O_PATH` descriptor refers to.
pub(super) fn give(file: &OwnedFd, (uid, gid): (Uid, Gid), mode: Mode) -> Result<(), Errno> {
    sys::chmod(path_of(file), mode)?;
    sys::chownat(file, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH)
}

fn is_blank(stat: &sys::Stat) -> bool {
    stat.st_uid == geteuid().as_raw() && stat.st_mode & 0o777 == 0
}
