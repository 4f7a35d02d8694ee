//! Builds the programs that the guest runs, and lists the tests among them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::workspace;

/// The programs that the tests call.
const BINARIES: [&str; 2] = ["cgdev", "probe"];

/// Builds the programs, and the tests that need the guest. Gives the binary of the tests.
pub fn build(sh: &Shell) -> Result<PathBuf> {
    // With the selection of `cargo xtask test`, dependencies get the same features and are not compiled again.
    let selection = ["--workspace", "--features", "cgdev-tests/vm", "--bins", "--test", "vm"];
    let cargo = workspace::cargo();
    let messages = cmd!(sh, "{cargo} build {selection...} --message-format=json-render-diagnostics").read()?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["kind"][0] == "test")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no test binary")
}

/// Those of the programs that have been built.
pub fn binaries() -> Vec<PathBuf> {
    let folder = workspace::target_dir().join("debug");
    BINARIES.into_iter().map(|name| folder.join(name)).filter(|path| path.is_file()).collect()
}

/// The names of the tests that some filters select.
pub struct Selection {
    /// The tests that are not ignored.
    pub before_reboot: Vec<String>,
    /// The ignored tests with `after_reboot` in their names.
    pub after_reboot: Vec<String>,
}

impl Selection {
    /// Asks the test binary, which runs no test to answer.
    pub fn list(sh: &Shell, binary: &Path, filters: &[String]) -> Result<Self> {
        let list = |options: &[&str]| -> Result<Vec<String>> {
            let listing = cmd!(sh, "{binary} --list --format=terse {options...} -- {filters...}").read()?;
            Ok(listing.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect())
        };
        let (mut all, mut ignored) = (list(&[])?, list(&["--ignored"])?);
        all.retain(|name| !ignored.contains(name));
        ignored.retain(|name| name.contains("after_reboot"));
        Ok(Self { before_reboot: all, after_reboot: ignored })
    }
}
