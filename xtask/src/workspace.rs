//! Where the sources and the builds are.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// The directory of the workspace's manifest.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace").to_owned()
}

/// One of cargo's profiles.
#[derive(Clone, Copy)]
pub enum Profile {
    /// The one that the tests share.
    Debug,
    /// The one that is packed and measured.
    Optimised,
}

impl Profile {
    /// What a task's `--debug` flag asks for.
    pub fn debug_if(debug: bool) -> Self {
        if debug { Self::Debug } else { Self::Optimised }
    }

    /// The flag that has cargo build it.
    fn flag(self) -> &'static str {
        match self {
            Self::Debug => "--profile=dev",
            Self::Optimised => "--profile=release-lto",
        }
    }

    /// Where its programs are.
    pub fn dir(self) -> PathBuf {
        target_dir().join(match self {
            Self::Debug => "debug",
            Self::Optimised => "release-lto",
        })
    }

    /// Where its packages and images go.
    pub fn dist_dir(self) -> PathBuf {
        target_dir().join(match self {
            Self::Debug => "dist-debug",
            Self::Optimised => "dist",
        })
    }

    /// Builds programs of the workspace, and gives their directory.
    pub fn build(self, sh: &Shell, programs: &[&str]) -> Result<PathBuf> {
        // With the whole workspace selected, dependencies get the features that the tests need, and are built once.
        self.build_from(sh, &["--workspace"], programs)
    }

    /// Builds each package's program of the same name, to be packed. Gives their directory.
    pub fn build_to_pack(self, sh: &Shell, packages: &[&str]) -> Result<PathBuf> {
        match self {
            Self::Debug => self.build(sh, packages),
            Self::Optimised => self.build_from(sh, &each_after("--package", packages), packages),
        }
    }

    fn build_from(self, sh: &Shell, selection: &[&str], programs: &[&str]) -> Result<PathBuf> {
        let (cargo, profile, programs) = (cargo(), self.flag(), each_after("--bin", programs));
        cmd!(sh, "{cargo} build --locked {profile} {selection...} {programs...}").run()?;
        Ok(self.dir())
    }
}

fn each_after<'a>(flag: &'a str, values: &[&'a str]) -> Vec<&'a str> {
    values.iter().flat_map(|&value| [flag, value]).collect()
}

/// Cargo's target directory. This program was built into it, however it was chosen.
pub fn target_dir() -> PathBuf {
    let built_into = env::current_exe().ok().and_then(|exe| Some(exe.parent()?.parent()?.to_owned()));
    built_into.unwrap_or_else(|| root().join("target"))
}

/// Where tools and images are kept between runs and checkouts.
pub fn cache_dir() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = chosen.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache.context("no directory to keep tools in; set XDG_CACHE_HOME")?.join("cgdev"))
}

/// The cargo that started this program.
pub fn cargo() -> OsString {
    env::var_os("CARGO").unwrap_or_else(|| "cargo".into())
}

/// A shell in the workspace's root.
pub fn shell() -> Result<Shell> {
    let sh = Shell::new()?;
    sh.change_dir(root());
    Ok(sh)
}
