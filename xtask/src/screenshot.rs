//! `cargo xtask screenshot`: draws the README's picture from the real command's output.

use anyhow::Result;

use crate::system;
use crate::workspace::{self, Profile};

pub fn run() -> Result<()> {
    let sh = workspace::shell()?;
    let built = Profile::Debug.build(&sh, &["cgdev", "screenshot"])?;
    let picture = system::as_root(&sh, built.join("screenshot")).read()?;
    Ok(sh.write_file("docs/status.svg", picture + "\n")?)
}
