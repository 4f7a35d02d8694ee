//! The files that one boot brings to the guest, as a tar archive that it sees as its second disk.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;
use xshell::{Shell, cmd};

use super::qemu::path_of;

/// Where the guest keeps binaries.
pub const BIN_DIR: &str = "/usr/local/bin";
/// Where the guest keeps other files, and where its `run-job` looks for the job.
pub const WORK_DIR: &str = "/opt/cgdev";

/// A tree of files to be unpacked over the guest's root.
pub struct Payload<'a> {
    sh: &'a Shell,
    root: TempDir,
}

impl<'a> Payload<'a> {
    /// A payload with no files.
    pub fn new(sh: &'a Shell) -> Result<Self> {
        let payload = Self { sh, root: TempDir::new()? };
        sh.create_dir(payload.staged(BIN_DIR))?;
        sh.create_dir(payload.staged(WORK_DIR))?;
        Ok(payload)
    }

    /// Adds a program to [`BIN_DIR`], without the debug information that is most of its size.
    pub fn add_binary(&self, binary: &Path, name: &OsStr) -> Result<()> {
        let staged = self.staged(BIN_DIR).join(name);
        Ok(cmd!(self.sh, "strip --strip-debug -o {staged} {binary}").quiet().run()?)
    }

    /// Adds a file or a folder to [`WORK_DIR`].
    pub fn add_files(&self, path: &Path) -> Result<()> {
        let staged = self.staged(WORK_DIR);
        Ok(cmd!(self.sh, "cp --recursive -H {path} {staged}").quiet().run()?)
    }

    /// Archives the files, with a bash script as the job.
    pub fn pack(self, job: &str) -> Result<File> {
        self.sh.write_file(self.staged(WORK_DIR).join("job"), job)?;
        let archive = tempfile::tempfile()?;
        let (file, root) = (path_of(&archive), self.root.path());
        // Tests also run programs as other users, whatever the umask is here.
        cmd!(self.sh, "tar --create --mode=go=u-w --file {file} --directory {root} opt usr").quiet().run()?;
        Ok(archive)
    }

    fn staged(&self, guest_path: &str) -> PathBuf {
        self.root.path().join(guest_path.trim_start_matches('/'))
    }
}
