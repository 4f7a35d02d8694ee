//! `cargo xtask soak`: builds the daemon and the program in `tests/src/bin/soak`, and runs that as root.

use anyhow::Result;
use xshell::cmd;

use crate::system;
use crate::workspace::{self, Profile};

/// How long to soak, and in which build.
#[derive(clap::Args)]
pub struct Args {
    /// How many containers come and go after the warm-up
    #[arg(long, default_value_t = 100_000)]
    cycles: u32,
    /// Use the debug build, which the tests share
    #[arg(long)]
    debug: bool,
}

pub fn run(Args { cycles, debug }: Args) -> Result<()> {
    let (sh, cargo) = (workspace::shell()?, workspace::cargo());
    let profile = Profile::debug_if(debug);
    // With the whole workspace selected, the tests and the benchmark have built the same.
    cmd!(sh, "{cargo} build --workspace --bin cgdev --bin probe --bin soak").arg(profile.flag()).run()?;
    // The daemon inherits the variables that its unit would give it.
    let unit = sh.read_file("packaging/cgdev.service")?;
    let variables = unit.lines().filter_map(|line| line.strip_prefix("Environment="));
    let soak = system::as_root(&sh, "env").args(variables).arg(profile.dir().join("soak"));
    Ok(soak.args(["--cycles", &cycles.to_string()]).run()?)
}
