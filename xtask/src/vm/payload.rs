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
    ///
    /// It has no `/usr`. tar closes each directory that it unpacks to other users for a while, and in a later boot
    /// their services start at that time.
    pub fn new(sh: &'a Shell) -> Result<Self> {
        let payload = Self { sh, root: TempDir::new()? };
        sh.create_dir(payload.staged(WORK_DIR))?;
        Ok(payload)
    }

    /// Adds a program to [`BIN_DIR`], without the debug information that is most of its size.
    pub fn add_binary(&self, binary: &Path, name: &OsStr) -> Result<()> {
        let staged = self.place_for(&Path::new(BIN_DIR).join(name))?;
        Ok(cmd!(self.sh, "strip --strip-debug -o {staged} {binary}").quiet().run()?)
    }

    /// Adds a program of this machine to [`BIN_DIR`], with the libraries that the guest may lack.
    pub fn add_program(&self, program: &Path, name: &str) -> Result<()> {
        self.sh.copy_file(program, self.place_for(&Path::new(BIN_DIR).join(name))?)?;
        let listing = cmd!(self.sh, "ldd {program}").ignore_status().ignore_stderr().read()?;
        for (name, found) in listing.lines().filter_map(|line| line.trim().rsplit_once(" (")?.0.split_once(" => ")) {
            // The loader looks here last, so the guest's own libraries win.
            self.sh.copy_file(found, self.place_for(&Path::new("/usr/lib").join(name))?)?;
        }
        Ok(())
    }

    /// Adds a file or a directory at any absolute path.
    pub fn add_at(&self, path: &Path, guest_path: &Path) -> Result<()> {
        let staged = self.place_for(guest_path)?;
        Ok(cmd!(self.sh, "cp --archive --no-target-directory {path} {staged}").quiet().run()?)
    }

    /// Adds a file or a directory to [`WORK_DIR`].
    pub fn add_files(&self, path: &Path) -> Result<()> {
        let staged = self.staged(WORK_DIR);
        Ok(cmd!(self.sh, "cp --recursive -H {path} {staged}").quiet().run()?)
    }

    /// Archives the files, with a bash script as the job.
    pub fn pack(&self, job: &str) -> Result<File> {
        self.sh.write_file(self.staged(WORK_DIR).join("job"), job)?;
        let archive = tempfile::tempfile()?;
        let (file, root) = (path_of(&archive), self.root.path());
        let dirs = self.sh.read_dir(root)?.into_iter().filter_map(|path| path.file_name().map(OsStr::to_owned));
        // Tests also run programs as other users, whatever the umask is here.
        cmd!(self.sh, "tar --create --mode=go=u-w --file {file} --directory {root} {dirs...}").quiet().run()?;
        Ok(archive)
    }

    /// Makes the directories above a path of the guest, and gives where it is staged.
    fn place_for(&self, guest_path: &Path) -> Result<PathBuf> {
        let staged = self.staged(guest_path);
        self.sh.create_dir(staged.with_file_name(""))?;
        Ok(staged)
    }

    fn staged(&self, guest_path: impl AsRef<Path>) -> PathBuf {
        let guest_path = guest_path.as_ref();
        self.root.path().join(guest_path.strip_prefix("/").unwrap_or(guest_path))
    }
}
