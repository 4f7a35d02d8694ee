//! `cargo xtask kubernetes-test`: installs the image with the chart, on a real kubelet and containerd in a guest.
//!
//! The scripts in `kubernetes_test/` are the guest's side, and `run.sh` is where they start.

mod tools;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use self::tools::Tools;
use crate::vm::{self, Image, Kernel, Machine, Payload};
use crate::{image, workspace};

const BOOT_TIMEOUT: Duration = Duration::from_secs(2 * 3600);
const CHART: &str = "kubernetes/chart";

/// What to try.
#[derive(clap::Args)]
pub struct Args {
    /// Each runs in a guest of its own
    #[arg(value_name = "PART", default_value = "main")]
    parts: Vec<Part>,
    /// Run every part
    #[arg(long, conflicts_with = "parts")]
    long: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// The guide's commands, with containerd 2.1: audit, enforce, an upgrade, a grant and uninstalling
    Main,
    /// The agent, the daemon, the kubelet, containerd and the API server, each stopped in turn
    Failures,
    /// A driver that arrives late, a node's own daemon, and a reboot without and with that
    Node,
    /// The main part on Linux 5.10
    OldKernel,
    /// The main part with containerd 1.7, and NRI off
    NoNri,
    /// The main part with the cgroupfs driver
    Cgroupfs,
}

impl Part {
    /// The script of each boot.
    fn scenarios(self) -> &'static [&'static str] {
        match self {
            Self::Failures => &["failures"],
            Self::Node => &["late-driver", "reboot", "own-daemon"],
            _ => &["main"],
        }
    }

    fn kernel(self) -> Kernel {
        if let Self::OldKernel = self { Kernel::V5_10 } else { Kernel::default() }
    }

    fn variables(self) -> &'static str {
        match self {
            Self::NoNri => "RUNTIME=1.7 NRI=off DRIVER=systemd",
            Self::Cgroupfs => "RUNTIME=2.1 NRI=on DRIVER=cgroupfs",
            _ => "RUNTIME=2.1 NRI=on DRIVER=systemd",
        }
    }
}

/// Lints the chart and runs the parts, and stops at the first that fails.
pub fn run(Args { parts, long }: Args) -> Result<()> {
    let sh = vm::shell()?;
    let tools = Tools::cached(&sh)?;
    let (helm, optional) = (tools.helm(), "podMonitor.enabled=true,daemon.metricsPort=9873,mode=off,driverRoot=");
    cmd!(sh, "{helm} lint --quiet --strict {CHART}").run()?;
    cmd!(sh, "{helm} lint --quiet --strict {CHART} --set {optional}").run()?;

    let files = payload(&sh)?;
    for &part in if long { Part::value_variants() } else { &parts } {
        let start = Instant::now();
        run_part(&sh, part, &tools, &files).with_context(|| format!("{part:?} failed"))?;
        eprintln!("{part:?} passed in {:.0?}", start.elapsed());
    }
    Ok(())
}

fn payload(sh: &Shell) -> Result<Payload<'_>> {
    let payload = Payload::new(sh)?;
    let built = workspace::Profile::Debug.build(sh, &["cgdev", "cgdev-kubernetes", "device-plugin"])?;
    for name in ["cgdev", "device-plugin"] {
        payload.add_binary(&built.join(name), name.as_ref())?;
    }
    payload.add_at(&image::build(sh, true, image::DEFAULT_REPOSITORY)?, "/opt/cgdev/cgdev-image.tar".as_ref())?;
    for dir in ["docs", "kubernetes", "packaging", "xtask/src/kubernetes_test"] {
        payload.add_files(&workspace::root().join(dir))?;
    }
    Ok(payload)
}

fn run_part(sh: &Shell, part: Part, tools: &Tools, files: &Payload) -> Result<()> {
    let mut machine = Machine::new(sh, Image::cached(sh, part.kernel())?, BOOT_TIMEOUT)?;
    machine.add_disk("kubernetes", tools.disk(sh)?);
    // The files stay on the guest's disk, so a later boot brings only its job.
    let nothing = Payload::new(sh)?;
    let boots = part.scenarios().iter().enumerate().map(|(boot, scenario)| {
        let job = vm::script(&format!("{} bash kubernetes_test/run.sh {scenario}", part.variables()));
        if boot == 0 { files.pack(&job) } else { nothing.pack(&job) }
    });
    machine.run(boots.collect::<Result<_>>()?, &mut std::io::stdout())
}
