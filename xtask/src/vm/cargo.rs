//! Builds the programs that the guest runs, and lists the tests among them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::workspace;

/// Builds `cgdev` and the programs that the tests call.
pub fn binaries(sh: &Shell) -> Result<Vec<PathBuf>> {
    executables(sh, &["build", "-p", "cgdev", "-p", "cgdev-tests", "--bins"], "bin")
}

/// Those of the binaries that an earlier build left.
pub fn last_built() -> Vec<PathBuf> {
    let folder = workspace::target_dir().join("debug");
    ["cgdev", "probe"].into_iter().map(|name| folder.join(name)).filter(|path| path.is_file()).collect()
}

/// Builds the tests that need the guest.
pub fn test_binary(sh: &Shell) -> Result<PathBuf> {
    executables(sh, &["test", "-p", "cgdev-tests", "--test", "vm", "--features", "vm", "--no-run"], "test")?
        .pop()
        .context("cargo built no test binary")
}

/// Runs cargo, and returns the executables of one kind of target that it made.
fn executables(sh: &Shell, args: &[&str], kind: &str) -> Result<Vec<PathBuf>> {
    let cargo = std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
    let messages = cmd!(sh, "{cargo} {args...} --message-format=json-render-diagnostics").read()?;
    Ok(messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["kind"][0] == kind)
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .collect())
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
