//! `cargo xtask build-released`: builds the first release's command from Git, for `tests/tests/old_release.rs`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use crate::workspace;

const COMMIT: &str = "dd2d1af11b05140e8ace77b76960526dcaa3e117";
const VERSION: &str = "\nversion = \"0.1.0\"\n";
/// Cargo tells a workspace's packages apart by version and not by directory, and would mix the two builds up.
const OWN_VERSION: &str = "\nversion = \"0.1.0+released\"\n";

/// Leaves `released/debug/cgdev` in the target directory, or else `released/unavailable`, which says what is lacking.
pub fn run() -> Result<()> {
    let (sh, dir) = (workspace::shell()?, dir());
    if dir.join("debug/cgdev").is_file() {
        return Ok(());
    }
    sh.remove_path(&dir)?;
    if let Err(error) = cmd!(sh, "git cat-file -e {COMMIT}").quiet().run() {
        eprintln!("warning: {error}");
        eprintln!("warning: this checkout lacks the first release, so the tests that run it will be skipped");
        eprintln!("hint: in a shallow clone, `git fetch --unshallow` gets it");
        return Ok(sh.write_file(dir.join("unavailable"), format!("the commit {COMMIT}, which this checkout lacks"))?);
    }

    let (source, archive) = (sh.create_dir(dir.join("source"))?, dir.join("source.tar"));
    cmd!(sh, "git archive --output {archive} {COMMIT}").run()?;
    cmd!(sh, "tar --extract --no-same-owner --file {archive} --directory {source}").run()?;
    let manifest = source.join("Cargo.toml");
    let text = sh.read_file(&manifest)?;
    ensure!(text.contains(VERSION), "{} lacks the released version", manifest.display());
    sh.write_file(&manifest, text.replace(VERSION, OWN_VERSION))?;

    cargo(&sh, "build", &dir)?
        .args(["--package=cgdev", "--bin=cgdev", "--no-default-features", "--features=cli"])
        .arg("--config=profile.dev.debug=false")
        .run()?;
    Ok(sh.remove_path(archive)?)
}

/// Has the release's own task pack its Debian package.
pub fn package(sh: &Shell) -> Result<PathBuf> {
    run()?;
    check_available(&dir())?;
    let target = dir().join("package");
    cargo(sh, "run", &target)?.args(["--package=xtask", "--", "dist", "--debug"]).run()?;
    let mut packed = sh.read_dir(target.join("dist-debug"))?.into_iter();
    packed.find(|path| path.extension() == Some("deb".as_ref())).context("the release packed no package")
}

/// Tests may be skipped for want of the release, but a task that was asked for by name may not.
fn check_available(dir: &Path) -> Result<()> {
    std::fs::read_to_string(dir.join("unavailable")).map_or(Ok(()), |needs| bail!("it needs {needs}"))
}

fn dir() -> PathBuf {
    workspace::target_dir().join("released")
}

/// Cargo in the release's source. Dependencies that are the same in both are built once, and only what is finished goes
/// to `target`.
fn cargo<'a>(sh: &'a Shell, command: &str, target: &Path) -> Result<Cmd<'a>> {
    let (cargo, manifest) = (workspace::cargo(), dir().join("source/Cargo.toml"));
    let metadata: Value = serde_json::from_str(&cmd!(sh, "{cargo} metadata --no-deps --format-version=1").read()?)?;
    let shared = metadata["build_directory"].as_str().context("cargo names no build directory")?;
    let run = cmd!(sh, "{cargo} {command} --manifest-path {manifest}").env("CARGO_TARGET_DIR", target);
    Ok(run.envs([("CARGO_BUILD_BUILD_DIR", shared), ("CARGO_INCREMENTAL", "0")]))
}

#[test]
fn a_checkout_without_the_release_fails_what_needs_its_package() {
    let sh = Shell::new().unwrap();
    let dir = sh.create_temp_dir().unwrap();
    assert!(check_available(dir.path()).is_ok());
    sh.write_file(dir.path().join("unavailable"), "the commit").unwrap();
    assert_eq!(check_available(dir.path()).unwrap_err().to_string(), "it needs the commit");
}
