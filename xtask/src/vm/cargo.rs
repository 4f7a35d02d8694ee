//! Builds the programs and the test binaries that the guest runs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::workspace::{self, Profile};

/// The programs that every job may call, beside `cgdev`.
const HELPERS: [&str; 2] = ["probe", "nvidia-container-runtime-hook"];

/// An executable that cargo built.
pub struct Artifact {
    /// The name of its target.
    pub name: String,
    /// What kind of target that is: `bin`, `example`, `lib` or `test`.
    pub kind: String,
    /// Whether it runs the target's tests.
    pub is_test: bool,
    /// The directory of its package.
    pub package: PathBuf,
    /// The file.
    pub path: PathBuf,
}

impl Artifact {
    fn from_message(message: &Value) -> Option<Self> {
        Some(Self {
            name: message["target"]["name"].as_str()?.into(),
            kind: message["target"]["kind"][0].as_str()?.into(),
            is_test: message["profile"]["test"].as_bool()?,
            package: Path::new(message["manifest_path"].as_str()?).parent()?.into(),
            path: message["executable"].as_str()?.into(),
        })
    }
}

/// Builds `cgdev`, the harness's programs and the tests that need the guest. Gives the binary of the tests.
pub fn build(sh: &Shell) -> Result<Artifact> {
    let built = artifacts(sh, &["build", "--features", "cgdev-tests/vm", "--bin", "cgdev", "--test", "vm"])?;
    built.into_iter().find(|artifact| artifact.kind == "test").context("cargo built no test binary")
}

/// Builds all that `cargo xtask test` does.
pub fn build_host_tests(sh: &Shell) -> Result<Vec<Artifact>> {
    artifacts(sh, &["test", "--no-run"])
}

/// Those of the programs that have been built, with `cgdev` from this directory.
pub fn binaries(cgdev_dir: &Path) -> Vec<PathBuf> {
    let helpers = HELPERS.map(|name| Profile::Debug.dir().join(name));
    [cgdev_dir.join("cgdev")].into_iter().chain(helpers).filter(|path| path.is_file()).collect()
}

fn artifacts(sh: &Shell, args: &[&str]) -> Result<Vec<Artifact>> {
    // With the selection of `cargo xtask test`, dependencies get the same features and are not compiled again.
    let cargo = workspace::cargo();
    let messages = cmd!(sh, "{cargo} {args...} --workspace --message-format=json-render-diagnostics").read()?;
    Ok(messages.lines().filter_map(|line| Artifact::from_message(&serde_json::from_str(line).ok()?)).collect())
}
