//! `cargo xtask power-loss`: kills a guest in a stream of changes, and looks for each that it had acknowledged.
//!
//! Each boot checks what the last one left, on every file system at once, and then goes on changing it. The guest's
//! side is `tests/src/bin/power-stream`, whose lines come over a serial port. A kill loses the guest's page cache, but
//! no write that had reached its disk.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use xshell::{Shell, cmd};

use crate::vm::{self, Image, Kernel, Machine, Payload, Transcript, path_of};
use crate::{system, workspace};

const FILE_SYSTEMS: [&str; 2] = ["ext4", "xfs"];
const PROGRAM: &str = "power-stream";

/// The control's changes. They are too few for a compaction, whose own syncs would save them.
const CONTROL_CHANGES: u32 = 5;
const WITHOUT_FDATASYNC: &str = "strace -f --seccomp-bpf -o /dev/null --trace=fdatasync --inject=fdatasync:retval=0";

/// How long to go on.
#[derive(clap::Args)]
pub struct Args {
    /// How often to cut the power, besides once for the control
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,

    /// Decides the changes, and the delay before each cut
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// The series of Debian's cloud kernel to boot
    #[arg(long, value_enum, default_value_t)]
    kernel: Kernel,

    /// Build the guest's program with fat LTO, which pays off over many rounds
    #[arg(long)]
    optimised: bool,
}

/// One store, and what the host knows of it.
struct Stream {
    name: String,
    file_system: &'static str,
    acknowledged: u32,
}

impl Stream {
    /// The command that checks it and goes on.
    fn command(&self, seed: u64, wrapper: &str, options: &str) -> String {
        let Self { name, file_system, acknowledged } = self;
        let dirs = format!("CGDEV_STATE_DIR=/mnt/{file_system}/{name} CGDEV_BPFFS=/sys/fs/bpf/{name}");
        format!("{dirs} {wrapper} {PROGRAM} {name} --seed {seed} --acknowledged {acknowledged} {options}")
    }

    /// How many acknowledged changes the boot did not find.
    fn lost(&self, log: &Transcript) -> Result<u32> {
        match log.last_number(&self.name, "recovered") {
            Some(recovered) => Ok(self.acknowledged.saturating_sub(recovered)),
            None => bail!("{} was not checked:\n{log}", self.name),
        }
    }

    /// Fails if the boot missed an acknowledged change, and takes note of those that it made.
    fn audit(&mut self, log: &Transcript) -> Result<()> {
        let (lost, name) = (self.lost(log)?, &self.name);
        ensure!(lost == 0, "{name} lost {lost} of {} acknowledged changes", self.acknowledged);
        let recovered = log.last_number(name, "recovered").unwrap_or_default();
        if self.acknowledged > 0 {
            let in_flight = if recovered > self.acknowledged { "kept" } else { "not kept" };
            let torn = if log.count(name, "torn") > 0 { ", its torn record dropped" } else { "" };
            println!("  {name}: all {} are in force; the one under way was {in_flight}{torn}", self.acknowledged);
        }
        self.acknowledged = log.last_number(name, "acknowledged").unwrap_or(recovered);
        Ok(())
    }
}

/// Runs the rounds and the control. Fails if a round loses a change, or if the control loses none.
pub fn run(Args { rounds, seed, kernel, optimised }: Args) -> Result<()> {
    let sh = vm::shell()?;
    system::apt_install(&sh, &["xfsprogs"])?;
    let built = workspace::Profile::debug_if(!optimised).build(&sh, &[PROGRAM])?.join(PROGRAM);
    // A copy, so that a build during the rounds cannot change it.
    let dir = sh.create_temp_dir()?;
    let program = dir.path().join(PROGRAM);
    sh.copy_file(built, &program)?;
    let mut machine = Machine::new(&sh, Image::cached(&sh, kernel)?, Duration::from_secs(600))?.without_systemd();
    for name in FILE_SYSTEMS {
        machine.add_disk(name, file_system(&sh, name)?);
    }
    let boot = |commands: Vec<String>| machine.start(payload(&sh, &program, &commands)?).map(Transcript::follow);
    let streams_named = |suffix| {
        FILE_SYSTEMS.map(|file_system| Stream { name: format!("{file_system}{suffix}"), file_system, acknowledged: 0 })
    };
    let (mut streams, mut controls) = (streams_named(""), streams_named("-control"));
    let (mut compactions, mut interrupted) = (0, 0);

    for round in 0..rounds {
        let mut log = boot(streams.iter().map(|stream| stream.command(seed, "", "")).collect())?;
        log.wait_until(|log| streams.iter().all(|stream| log.count(&stream.name, "compacting") > 0))?;
        // Of three rounds, one aims at a compaction on each file system and one falls anywhere.
        let aim = streams.get(round as usize % (streams.len() + 1)).map(|stream| &stream.name);
        if let Some(name) = aim {
            let begun = log.count(name, "compacting");
            log.wait_until(|log| log.count(name, "compacting") > begun)?;
        }
        thread::sleep(delay(seed, round, if aim.is_some() { 150 } else { 2000 }));
        log.cut_power()?;

        streams.iter_mut().try_for_each(|stream| stream.audit(&log))?;
        let mut places = Vec::new();
        for Stream { name, acknowledged, .. } in &streams {
            let compacting = log.lines_of(name).last() == Some("compacting");
            compactions += log.count(name, "compacting");
            interrupted += u32::from(compacting);
            places.push(format!("{name} after {acknowledged}{}", if compacting { ", compacting" } else { "" }));
        }
        println!("cut {} of {rounds}: {}", round + 1, places.join("; "));
    }

    let checks = streams.iter().map(|stream| stream.command(seed, "", "--changes 0"));
    let changes = format!("--changes {CONTROL_CHANGES}");
    let unsynced = controls.iter().map(|control| control.command(seed, WITHOUT_FDATASYNC, &changes));
    // One after the other, so that no sync of a check saves the control's changes.
    let mut log = boot(vec![checks.chain(unsynced).collect::<Vec<_>>().join(" && ")])?;
    log.wait_until(|log| controls.iter().all(|it| log.last_number(&it.name, "acknowledged") == Some(CONTROL_CHANGES)))?;
    log.cut_power()?;
    streams.iter_mut().chain(&mut controls).try_for_each(|stream| stream.audit(&log))?;

    println!("control: the same with an fdatasync that does nothing");
    let mut log = boot(controls.iter().map(|control| control.command(seed, "", "--changes 0")).collect())?;
    log.wait_until(|log| controls.iter().all(|control| log.count(&control.name, "recovered") > 0))?;
    for control in &controls {
        let (lost, name) = (control.lost(&log)?, control.file_system);
        ensure!(lost > 0, "the control lost nothing on {name}, so the rounds prove nothing");
        println!("  {name}: {lost} of {CONTROL_CHANGES} acknowledged changes were lost, as they should be");
    }
    let changes: u32 = streams.iter().map(|stream| stream.acknowledged).sum();
    println!("nothing lost: {rounds} cuts, {changes} changes, {compactions} compactions, {interrupted} of them cut");
    Ok(())
}

fn file_system(sh: &Shell, name: &str) -> Result<File> {
    let disk = tempfile::tempfile()?;
    disk.set_len(512 << 20)?;
    // The guest would otherwise spend its first boot, and the disk's time, filling ext4's tables.
    let options: &[&str] = if name == "ext4" { &["-E", "lazy_itable_init=0,lazy_journal_init=0"] } else { &[] };
    let path = path_of(&disk);
    cmd!(sh, "/sbin/mkfs.{name} -q {options...} {path}").quiet().run()?;
    Ok(disk)
}

/// A job that mounts the disks and runs the commands side by side. It ends when one fails, or all have ended.
fn payload(sh: &Shell, program: &Path, commands: &[String]) -> Result<File> {
    let payload = Payload::new(sh)?;
    payload.add_binary(program, PROGRAM.as_ref())?;
    // On a slow host the kernel's own timers would write out what no sync has, and so save the control's changes.
    let mut job = String::from("set -e\necho 0 >/proc/sys/vm/dirty_writeback_centisecs\n");
    for name in FILE_SYSTEMS {
        job += &format!("disk=$(grep -lx {name} /sys/block/vd*/serial | cut -d/ -f4)\n");
        let options = if name == "ext4" { "commit=3600" } else { "defaults" };
        job += &format!("mount --mkdir --types {name} --options {options} /dev/$disk /mnt/{name}\n");
    }
    job.extend(commands.iter().map(|command| format!("({command}) &\n")));
    job += &"wait -n\n".repeat(commands.len());
    payload.pack(&vm::script(&job))
}

fn delay(seed: u64, round: u32, most_milliseconds: u64) -> Duration {
    let mut hasher = DefaultHasher::new();
    (seed, round).hash(&mut hasher);
    Duration::from_millis(hasher.finish() % most_milliseconds)
}
