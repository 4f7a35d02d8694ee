//! Takes the first release's package and today's to a guest, where `upgrade.sh` replaces the one with the other.

use std::fs;

use anyhow::Result;

use super::outside::Outside;
use crate::dist::{Packer, VERSION};
use crate::{build_released, vm, workspace};

pub fn try_in_guest(outside: &Outside) -> Result<()> {
    let (sh, dir) = (workspace::shell()?, outside.path("dist"));
    let released = build_released::package(&sh)?;
    fs::rename(Packer::build(&sh, true, &dir)?.deb(VERSION)?, dir.join("new.deb"))?;
    sh.copy_file(released, dir.join("old.deb"))?;
    sh.write_file(dir.join("upgrade.sh"), include_str!("upgrade.sh"))?;

    let exec = Some("bash dist/upgrade.sh".to_owned());
    vm::run(vm::Args { exec, no_build: true, copy: vec![dir], ..Default::default() })
}
