//! `cargo xtask vm-test`: runs tests in Debian guests under QEMU.

pub mod cargo;
mod image;
mod labelled;
mod machine;
mod payload;
mod qemu;
mod suites;
mod surroundings;
mod transcript;

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result, ensure};
use xshell::Shell;

pub use self::image::{Image, Kernel};
use self::labelled::Labelled;
pub use self::machine::Machine;
pub use self::payload::Payload;
use self::payload::{BIN_DIR, WORK_DIR};
pub use self::qemu::path_of;
use self::suites::{Choice, quoted};
pub use self::transcript::Transcript;
use crate::system;
use crate::workspace::{self, Profile};

const TIMEOUT: u32 = 1800;

/// What to run in the guest.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain one of these; without --all, only among those that need a guest
    #[arg(value_name = "FILTER", conflicts_with = "exec")]
    pub filters: Vec<String>,

    /// Also run every other test that asks the kernel, and not just a quick selection
    #[arg(long, conflicts_with = "exec")]
    pub all: bool,

    /// Also run the ignored tests with `long` in their names, which try further engines, runtimes and cgroup drivers
    #[arg(long, conflicts_with = "exec")]
    pub long: bool,

    /// Leave out the tests whose names contain this, such as `core::crash::`
    #[arg(long, value_name = "FILTER", conflicts_with = "exec")]
    pub skip: Vec<String>,

    /// Test the command optimised and with fat LTO, which takes minutes to build
    #[arg(long, conflicts_with = "no_build")]
    pub optimised: bool,

    /// Run this bash command in the guest instead of the tests
    #[arg(long, value_name = "COMMAND")]
    pub exec: Option<String>,

    /// Build nothing, and give the guest whichever binaries were built last
    #[arg(long, requires = "exec")]
    pub no_build: bool,

    /// Also put this file or directory in the guest's /opt/cgdev
    #[arg(long, value_name = "PATH")]
    pub copy: Vec<PathBuf>,

    /// The series of Debian's cloud kernel to boot
    #[arg(long, value_enum, default_value_t)]
    pub kernel: Kernel,

    /// Give up on a boot of the guest, with all that it runs, after this long; with --all or --long, six hours
    #[arg(long, value_name = "SECONDS", default_value_t = TIMEOUT)]
    #[arg(default_value_if("all", "true", "21600"), default_value_if("long", "true", "21600"))]
    pub timeout: u32,

    /// Set this variable in the guest
    #[arg(long = "env", value_name = "NAME=VALUE")]
    pub variables: Vec<String>,

    /// Programs of this machine to put on the guest's `PATH`, each after its name there.
    #[arg(skip)]
    pub programs: Vec<(&'static str, PathBuf)>,
}

impl Default for Args {
    fn default() -> Self {
        let (filters, skip, exec, copy, kernel, variables, programs) = Default::default();
        let [all, long, optimised, no_build] = [false; 4];
        Self {
            filters,
            all,
            long,
            skip,
            optimised,
            exec,
            no_build,
            copy,
            kernel,
            timeout: TIMEOUT,
            variables,
            programs,
        }
    }
}

/// Runs the tests, or the command, in one guest or two. Fails unless they succeed.
pub fn run(args: Args) -> Result<()> {
    let sh = shell()?;
    let payload = Payload::new(&sh)?;
    let choice =
        Choice { all: args.all, long: args.long, filters: &args.filters, skip: &args.skip, kernel: args.kernel };
    let guests = match args.exec {
        Some(command) if args.no_build => vec![vec![command]],
        Some(command) => cargo::build(&sh).map(|_| vec![vec![command]])?,
        None => suites::prepare(&sh, &payload, &choice)?,
    };
    let cgdev_dir = if args.optimised { Profile::Optimised.build(&sh, &["cgdev"])? } else { Profile::Debug.dir() };
    for binary in cargo::binaries(&cgdev_dir) {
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
    for (name, path) in &args.programs {
        payload.add_program(path, name)?;
    }
    let exports: String = args.variables.iter().map(|variable| format!("export {}\n", quoted(variable))).collect();

    let mut machines = Vec::new();
    for jobs in guests {
        let machine = Machine::new(&sh, Image::cached(&sh, args.kernel)?, Duration::from_secs(args.timeout.into()))?;
        // The files stay on the guest's disk, so a later boot brings only its job.
        let files = [&payload, &Payload::new(&sh)?];
        let boots = files.iter().zip(jobs).map(|(files, job)| files.pack(&script(&format!("{exports}{job}"))));
        machines.push((machine, boots.collect::<Result<_>>()?));
    }
    run_side_by_side(machines)
}

/// Runs each machine's jobs to their end, and gives the first failure.
fn run_side_by_side(machines: Vec<(Machine, Vec<File>)>) -> Result<()> {
    let is_alone = machines.len() == 1;
    thread::scope(|threads| {
        let start = |(number, (machine, boots)): (u32, (Machine, _))| {
            threads.spawn(move || match is_alone {
                true => machine.run(boots, &mut io::stdout()),
                false => machine
                    .run(boots, &mut Labelled::new(format!("{number}| "), io::stdout()))
                    .with_context(|| format!("guest {number} failed")),
            })
        };
        let running: Vec<_> = (1..).zip(machines).map(start).collect();
        running.into_iter().try_for_each(|guest| guest.join().expect("a guest's thread panicked"))
    })
}

/// A shell in the workspace's root, on a machine that now has what it takes to build and boot a guest.
pub fn shell() -> Result<Shell> {
    ensure!(cfg!(target_arch = "x86_64"), "the guest is x86-64, and runs binaries built for this machine");
    let sh = workspace::shell()?;
    system::apt_install(&sh, &["binutils", "debian-archive-keyring", "e2fsprogs", "mmdebstrap", "qemu-system-x86"])?;
    Ok(sh)
}

/// A job that runs a bash command with the variables that tests read.
pub fn script(command: &str) -> String {
    let variables = format!("CI=true CGDEV_TEST_VM=1 CGDEV_TEST_BIN_DIR={BIN_DIR} CGDEV_TEST_TIMEOUT=300");
    format!("export {variables}\ncd {WORK_DIR} || exit\n{command}\n")
}
