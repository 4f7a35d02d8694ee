//! `cargo xtask dist`: a tarball for `/usr/local` and a Debian package, with the same files in both.

mod deb;
mod glibc;
pub mod licences;
mod tree;

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use self::tree::{Contents, Prefix};
use crate::workspace::{self, Profile};

/// All crates of the workspace have one version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What to build.
#[derive(clap::Args)]
pub struct Args {
    /// Pack the debug build, into target/dist-debug, to try the packaging quickly
    #[arg(long)]
    debug: bool,
    /// Leave the Debian package out, which needs dpkg's tools
    #[arg(long)]
    no_deb: bool,
}

/// Builds the command, and packs it into `target/dist`.
pub fn run(Args { debug, no_deb }: Args) -> Result<()> {
    let sh = workspace::shell()?;
    let dir = Profile::debug_if(debug).dist_dir();
    let packer = Packer::build(&sh, debug, &dir)?;
    if let Some(symbol) = packer.too_new_symbols()?.first() {
        eprintln!("warning: this build needs {}, so it may not start on RHEL 9 or Ubuntu 22.04", symbol.name);
        eprintln!("hint: for those, build on Debian 12 or on one of them");
    }
    println!("{}", packer.tarball()?.display());
    if !no_deb {
        println!("{}", packer.deb(VERSION)?.display());
    }
    Ok(())
}

/// A built command, and the directory that its archives go to.
pub struct Packer<'a> {
    sh: &'a Shell,
    contents: Contents,
    dir: &'a Path,
    /// A debug build is large, and is packed only to be unpacked once.
    hurry: bool,
}

impl<'a> Packer<'a> {
    /// Builds the command.
    pub fn build(sh: &'a Shell, debug: bool, dir: &'a Path) -> Result<Self> {
        let binary = Profile::debug_if(debug).build_to_pack(sh, &["cgdev"])?.join("cgdev");
        sh.create_dir(dir)?;
        Ok(Self {
            sh,
            contents: Contents { binary, licences: licences::of_dependencies(sh, &["cgdev"])? },
            dir,
            hurry: debug,
        })
    }

    /// What the command needs of a glibc that is newer than the oldest one supported.
    pub fn too_new_symbols(&self) -> Result<Vec<glibc::NewSymbol>> {
        glibc::too_new(self.sh, &self.contents.binary)
    }

    /// Packs a tarball whose one directory stands for `/usr/local`.
    pub fn tarball(&self) -> Result<PathBuf> {
        let (sh, stage) = (self.sh, tempfile::tempdir()?);
        let name = format!("cgdev-{VERSION}-{}-linux", std::env::consts::ARCH);
        self.contents.stage(sh, &stage.path().join(&name), Prefix::UsrLocal)?;

        let (tarball, stage) = (self.dir.join(format!("{name}.tar.gz")), stage.path());
        let gzip = if self.hurry { "gzip -1" } else { "gzip -9" };
        let options = ["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--use-compress-program", gzip];
        cmd!(sh, "tar --create {options...} --file {tarball} --directory {stage} {name}").quiet().run()?;
        Ok(tarball)
    }
}
