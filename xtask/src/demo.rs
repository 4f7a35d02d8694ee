//! `cargo xtask demo`: a real program is refused one device, and still gets another.

use std::path::Path;
use std::process::Output;

use anyhow::{Result, ensure};
use xshell::Cmd;

use crate::system;
use crate::workspace::{self, Profile};

const DENIED: &str = "/dev/zero";
const SPARED: &str = "/dev/urandom";

/// Builds the command and shows it at work.
pub fn run() -> Result<()> {
    let sh = workspace::shell()?;
    show(|| system::as_root(&sh, "env"), &Profile::Debug.build(&sh, &["cgdev"])?.join("cgdev"))?;
    println!("\nThe cgroup and its filter went with the program. docs/install.md says how to install the command.");
    Ok(())
}

/// Fails unless the kernel did what is shown. `as_root` gives a command that runs its arguments as root.
pub fn show<'a>(as_root: impl Fn() -> Cmd<'a>, cgdev: &Path) -> Result<()> {
    let hint = format!("`sudo {} doctor` says what this host lacks", cgdev.display());

    println!("\nA program in a cgroup that is denied {DENIED} cannot open it, even as root:");
    let refused = read_confined(as_root(), cgdev, DENIED)?;
    ensure!(!refused.status.success(), "{DENIED} was read, though it is denied");
    let is_eperm = String::from_utf8_lossy(&refused.stderr).contains(&format!("{DENIED}: Operation not permitted"));
    ensure!(is_eperm && refused.status.code() == Some(1), "cgdev could not run the program; {hint}");

    println!("\nUnder the same policy, other devices work as before:");
    let spared = read_confined(as_root(), cgdev, SPARED)?;
    ensure!(spared.status.success() && !spared.stdout.is_empty(), "{SPARED} could not be read; {hint}");
    Ok(())
}

/// Prints and runs a command that reads a few bytes of a device, in a cgroup that is denied [`DENIED`].
fn read_confined(as_root: Cmd<'_>, cgdev: &Path, device: &str) -> Result<Output> {
    let args = ["run", "--deny", DENIED, "--", "od", "-An", "-N8", "-tx1", device];
    println!("\n  $ sudo cgdev {}", args.join(" "));
    // The refusal is recognized by its English text.
    let output = as_root.args(["env", "LC_ALL=C"]).arg(cgdev).args(args).ignore_status().output()?;
    for line in String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).lines() {
        println!("  {line}");
    }
    Ok(output)
}
