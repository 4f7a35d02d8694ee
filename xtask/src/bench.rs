//! `cargo xtask bench`: builds the benchmark, finds it a runc, and runs it.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use xshell::Shell;

use crate::system;
use crate::workspace::{self, Profile};

const RUNC_VERSION: &str = "1.4.1";

/// What to measure.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// Passed on to the benchmark
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

pub fn run(args: Args) -> Result<()> {
    let sh = workspace::shell()?;
    if !system::has_program("strace") {
        system::apt_install(&sh, &["strace"])?;
    }
    let runc = runc(&sh)?;
    let built = Profile::Optimised.build(&sh, &["cgdev", "cgdev-kubernetes", "bench", "probe"])?;
    // sudo clears the variable, and /tmp is often in memory.
    let mut dir = OsString::from("TMPDIR=");
    dir.push(std::env::var_os("TMPDIR").unwrap_or_else(|| "/var/tmp".into()));
    let bench = system::as_root(&sh, "env").arg(dir).arg(built.join("bench"));
    Ok(bench.arg("--runc").arg(runc).args(args.args).run()?)
}

/// conda-forge's runc where micromamba can fetch it, and otherwise the system's.
fn runc(sh: &Shell) -> Result<PathBuf> {
    let prefix = workspace::cache_dir()?.join(format!("runc-{RUNC_VERSION}"));
    let program = prefix.join("bin/runc");
    if program.exists() {
        return Ok(program);
    }
    if system::has_program("micromamba") {
        system::conda_install(sh, &prefix, &format!("runc={RUNC_VERSION}"), &[])?;
        return Ok(program);
    }
    if !system::has_program("runc") {
        system::apt_install(sh, &["runc"])?;
    }
    Ok("runc".into())
}
