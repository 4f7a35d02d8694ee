//! `cargo xtask soak`: builds the daemon and the program in `tests/src/bin/soak`, and runs that as root.

use anyhow::Result;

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
    let sh = workspace::shell()?;
    let built = Profile::debug_if(debug).build(&sh, &["cgdev", "probe", "soak"])?;
    // The daemon inherits the variables that its unit would give it.
    let unit = sh.read_file("packaging/cgdev.service")?;
    let variables = unit.lines().filter_map(|line| line.strip_prefix("Environment="));
    let soak = system::as_root(&sh, "env").args(variables).arg(built.join("soak"));
    Ok(soak.args(["--cycles", &cycles.to_string()]).run()?)
}
