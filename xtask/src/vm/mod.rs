//! `cargo xtask vm-test`: runs the tests that need a whole machine in a Debian guest under QEMU.

mod cargo;
mod image;
mod machine;
mod payload;
mod qemu;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use self::cargo::Selection;
use self::image::{Image, Kernel};
use self::machine::Machine;
use self::payload::{BIN_DIR, Payload, WORK_DIR};
use crate::{system, workspace};

/// The test binary's name in the guest.
const TEST_BINARY: &str = "cgdev-vm-tests";

/// What to run in the guest.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain one of these
    #[arg(value_name = "FILTER", conflicts_with = "exec")]
    filters: Vec<String>,

    /// Run this bash command in the guest instead of the tests
    #[arg(long, value_name = "COMMAND")]
    exec: Option<String>,

    /// Build nothing, and give the guest whichever binaries were built last
    #[arg(long, requires = "exec")]
    no_build: bool,

    /// Also put this file or folder in the guest's /opt/cgdev
    #[arg(long, value_name = "PATH")]
    copy: Vec<PathBuf>,

    /// The series of Debian's cloud kernel to boot
    #[arg(long, value_enum, default_value_t)]
    kernel: Kernel,

    /// Give up on a boot of the guest, with all that it runs, after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 1200)]
    timeout: u32,
}

/// Boots the guest and runs the tests, or the command, in it. Fails unless they succeed.
pub fn run(args: Args) -> Result<()> {
    ensure!(cfg!(target_arch = "x86_64"), "the guest is x86-64, and runs binaries built for this machine");
    let sh = Shell::new()?;
    sh.change_dir(workspace::root());
    system::apt_install(&sh, &["binutils", "e2fsprogs", "mmdebstrap", "qemu-system-x86"])?;

    let payload = Payload::new(&sh)?;
    let tests = (!args.no_build).then(|| cargo::build(&sh)).transpose()?;
    for binary in cargo::binaries() {
        payload.add_binary(&binary, binary.file_name().unwrap_or_default())?;
    }
    for path in ["packaging", "docs", "README.md"].map(|name| workspace::root().join(name)) {
        if path.exists() {
            payload.add_files(&path)?;
        }
    }
    for path in &args.copy {
        payload.add_files(&std::path::absolute(path)?)?;
    }

    let (job, job_after_reboot) = match &args.exec {
        Some(command) => (script(command), None),
        None => test_jobs(&sh, &payload, &tests.context("--no-build needs --exec")?, &args.filters)?,
    };

    let archive = payload.pack(&job)?;

    let image = Image::cached(&sh, args.kernel)?;
    let machine = Machine::new(&sh, image, Duration::from_secs(args.timeout.into()))?;
    let finished = machine.boot(&archive)?;
    if let Some(job) = job_after_reboot {
        finished.shut_down()?;
        machine.boot(&Payload::new(&sh)?.pack(&job)?)?;
    }
    Ok(())
}

/// Adds the test binary to the payload. Returns the job that runs it, and the one for a second boot if any is needed.
fn test_jobs(sh: &Shell, payload: &Payload, binary: &Path, filters: &[String]) -> Result<(String, Option<String>)> {
    let Selection { before_reboot, after_reboot } = Selection::list(sh, binary, filters)?;
    ensure!(!before_reboot.is_empty() || !after_reboot.is_empty(), "no VM test matches {filters:?}");
    payload.add_binary(binary, TEST_BINARY.as_ref())?;

    let job = |options: &str, names: &[String]| {
        let names: String = names.iter().map(|name| format!(" {}", quoted(name))).collect();
        script(&format!("{} --test-threads 1 {options}{names}", Path::new(BIN_DIR).join(TEST_BINARY).display()))
    };
    Ok((job("--", filters), (!after_reboot.is_empty()).then(|| job("--ignored --exact --", &after_reboot))))
}

fn script(command: &str) -> String {
    format!("export CI=true CGDEV_TEST_VM=1 CGDEV_TEST_BIN_DIR={BIN_DIR}\ncd {WORK_DIR} || exit\n{command}\n")
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use xshell::cmd;

    use super::*;

    #[test]
    fn a_quoted_filter_reaches_the_program_unchanged() {
        let filter = r#"it's $HOME; "a b" `c` \"#;
        let script = format!("printf %s {}", quoted(filter));
        let sh = Shell::new().unwrap();
        assert_eq!(cmd!(sh, "bash -c {script}").read().unwrap(), filter);
    }
}
