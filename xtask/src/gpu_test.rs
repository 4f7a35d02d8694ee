//! `cargo xtask gpu-test`: tries cgdev on a real NVIDIA GPU, here or on a machine that builds nothing.

use std::path::{self, PathBuf};

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::system;
use crate::workspace::{self, Profile};

const BINARIES: [&str; 2] = ["cgdev", "gpu-test"];

/// Where to run the checks.
#[derive(clap::Args)]
pub struct Args {
    /// Only put the two binaries in this directory, to be carried to a machine with a GPU
    #[arg(long, value_name = "DIR")]
    pack: Option<PathBuf>,
}

/// Builds the checks, and runs or packs them.
pub fn run(Args { pack }: Args) -> Result<()> {
    let sh = workspace::shell()?;
    ensure!(
        pack.is_some() || system::has_program("nvidia-smi"),
        "this machine has no nvidia-smi; `--pack DIR` builds the checks for one that has"
    );
    let built = Profile::Debug.build(&sh, &BINARIES)?;
    let Some(dir) = pack else { return Ok(system::as_root(&sh, built.join("gpu-test")).run()?) };

    let dir = sh.create_dir(path::absolute(dir)?)?;
    let binaries = BINARIES.map(|name| built.join(name));
    cmd!(sh, "install --strip {binaries...} {dir}").run()?;
    println!("Copy {} to the machine, and run `sudo ./gpu-test` in it.", dir.display());
    Ok(())
}
