//! `cargo xtask test`: builds as the user, and runs the tests as root.

use std::env;

use anyhow::{Context, Result};
use nix::unistd::geteuid;
use xshell::{Shell, cmd};

use crate::{build_released, system, workspace};

/// The programs that tests run, each with its Debian package.
const PROGRAMS: [(&str, &str); 5] = [
    ("python3", "python3"),
    ("prlimit", "util-linux"),
    ("setpriv", "util-linux"),
    ("strace", "strace"),
    ("unshare", "util-linux"),
];

/// Which tests to run.
#[derive(clap::Args)]
pub struct Args {
    /// Passed on to each test binary: parts of the names of the tests to run, and its options
    #[arg(value_name = "FILTER", trailing_var_arg = true, allow_hyphen_values = true)]
    filters: Vec<String>,
}

/// Runs the unit tests, the end-to-end tests (the examples among them) and the doctests.
pub fn run(Args { filters }: Args) -> Result<()> {
    let sh = workspace::shell()?;
    let mut missing: Vec<_> =
        PROGRAMS.iter().filter(|(name, _)| !system::has_program(name)).map(|needed| needed.1).collect();
    // The Python client is tested in a virtual environment, which Debian's Python cannot make by itself.
    if cmd!(sh, "python3 -c 'import ensurepip'").quiet().ignore_stderr().run().is_err() {
        missing.push("python3-venv");
    }
    if let Err(error) = system::apt_install(&sh, &missing) {
        eprintln!("warning: {error}; the tests that need them will not run");
    }

    build_released::run()?;
    // A test build leaves the examples runnable too.
    run_as_root(&sh, &[], &[], &filters)
}

/// Runs the `targets` of the whole workspace, so that nothing is compiled twice, with `variables` set.
pub fn run_as_root(sh: &Shell, targets: &[&str], variables: &[(&str, String)], filters: &[String]) -> Result<()> {
    let cargo = workspace::cargo();
    // For one suite alone, cargo would not build the other packages' programs that it runs.
    cmd!(sh, "{cargo} test --workspace --no-run").run()?;

    let mut runner = Vec::new();
    if !geteuid().is_root() {
        // Asking now keeps the prompt out of the tests' output.
        cmd!(sh, "sudo true").run().context("the tests attach real filters, which needs root")?;
        runner = vec!["--config".to_owned(), format!("target.'cfg(all())'.runner = {}", sudo_runner(variables))];
    }
    let test = cmd!(sh, "{cargo} test {runner...} --workspace {targets...} --no-fail-fast -- {filters...}");
    Ok(test.envs(variables.iter().cloned()).run()?)
}

/// Cargo's runner, as a TOML array. sudo clears the environment, so the variables that tests read are named again.
fn sudo_runner(variables: &[(&str, String)]) -> String {
    let is_read =
        |name: &str| matches!(name, "CI" | "RUST_BACKTRACE" | "ACCEPT_ADDITIONS") || name.starts_with("CGDEV_TEST_");
    let inherited = env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let given = variables.iter().map(|(name, value)| ((*name).to_owned(), value.clone()));
    let kept = inherited.filter(|(name, _)| is_read(name)).chain(given).map(|(name, value)| format!("{name}={value}"));
    serde_json::Value::from_iter(["sudo", "env"].map(String::from).into_iter().chain(kept)).to_string()
}
