//! The commands and the global flags. Each command's own flags are beside its code.

use std::ffi::OsString;
use std::path::PathBuf;

use cgdev::Config;
use clap::builder::BoolishValueParser;
use clap::{Args, CommandFactory, Parser, Subcommand};

use super::values::duration;
use super::{
    accelerators, access, changes, check, claims, devices, examples, groups, inspect, manual, run, runtimes, watch,
};

const NAME: &str = "cgdev";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Help is wrapped to this many columns at most.
pub(super) const WIDEST: usize = 120;

const FORMS: &str = "\
A TARGET is a cgroup: its path (under the cgroup2 mount, or as in /proc/PID/cgroup), pid:N, unit:NAME, \
container:NAME (or its id), or on a Kubernetes node pod:NAMESPACE/NAME.
A DEVICE is 'c 195:0 rw', /dev/nvidia0:rw, /dev/dri, char-nvidia-uvm or nvidia.com/gpu=0,1; its access defaults to rwm.

Exit status: 0 done or yes; 1 no; 2 bad input; 3 the system failed; 4 partly done or unknown.
After 2 or 3, nothing has changed.";

/// Decides which device nodes each cgroup v2 may use.
#[derive(Parser)]
#[command(name = NAME, version = VERSION, after_help = FORMS, max_term_width = WIDEST)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub(super) command: Command,
    #[command(flatten)]
    pub(super) globals: Globals,
}

impl Cli {
    /// The commands as help, the manual and completions describe them.
    pub(super) fn described() -> clap::Command {
        examples::add(Self::command())
    }

    /// The parser for a run that ends in help or in a complaint about its arguments.
    pub(super) fn explaining() -> clap::Command {
        ignore_empty_variables(groups::add(Self::described()))
    }

    /// The parser for any other run with these arguments, which need not pay for examples and groups.
    ///
    /// It has only the commands that they mention, since clap copies the global flags into each that it has.
    pub(super) fn parser(args: &[OsString]) -> clap::Command {
        let all = Command::augment_subcommands(clap::Command::default());
        let mentioned = all.get_subcommands().filter(|command| args.iter().any(|arg| arg == command.get_name()));
        let cgdev = clap::Command::new(NAME).version(VERSION);
        ignore_empty_variables(Globals::augment_args(cgdev).subcommands(mentioned.cloned()))
    }
}

fn ignore_empty_variables(cgdev: clap::Command) -> clap::Command {
    cgdev.mut_args(|flag| match flag.get_env().and_then(std::env::var_os) {
        Some(value) if value.is_empty() => flag.env(None),
        _ => flag,
    })
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(super) struct Globals {
    /// Print JSON
    #[arg(long, global = true, env = "CGDEV_JSON", value_parser = BoolishValueParser::new())]
    pub(super) json: bool,
    /// Print tables whole, however wide they get
    #[arg(long, global = true)]
    pub(super) wide: bool,
    /// Say what would change, and change nothing
    #[arg(long, global = true)]
    pub(super) dry_run: bool,
    /// Let the root cgroup be changed, which confines every process
    #[arg(long, global = true)]
    allow_root: bool,
    /// The checkpoint's directory
    #[arg(long, global = true, env = "CGDEV_STATE_DIR", value_name = "DIR", default_value_os_t = Config::default().state_dir)]
    state_dir: PathBuf,
    /// The pins' directory, on a BPF file system that lasts [default: /sys/fs/bpf/cgdev]
    #[arg(long, global = true, env = "CGDEV_BPFFS", value_name = "DIR")]
    bpffs: Option<PathBuf>,
    /// The cgroup2 mount [default: found in the mount table]
    #[arg(long, global = true, env = "CGDEV_CGROUP_ROOT", value_name = "DIR")]
    cgroup_root: Option<PathBuf>,
    /// Where devices, drivers and CDI specs are looked up
    #[arg(long, global = true, env = "CGDEV_SYSROOT", value_name = "DIR", default_value_os_t = Config::default().sysroot)]
    sysroot: PathBuf,
    /// Where NVIDIA's driver is installed, if not in `/`, such as /run/nvidia/driver
    #[arg(long, global = true, env = "CGDEV_DRIVER_ROOT", value_name = "DIR")]
    driver_root: Option<PathBuf>,
    /// The configuration file [default: etc/cgdev/config.toml in the sysroot]
    #[arg(long, global = true, env = "CGDEV_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The daemon's socket
    #[arg(long, global = true, env = "CGDEV_SOCKET", value_name = "PATH", default_value = "/run/cgdev/cgdev.sock")]
    pub(super) socket: PathBuf,
    /// The daemon's socket for users
    #[arg(
        long,
        global = true,
        env = "CGDEV_USER_SOCKET",
        value_name = "PATH",
        default_value = "/run/cgdev-users/cgdev.sock"
    )]
    pub(super) user_socket: PathBuf,
    /// How long to wait for the store's lock
    #[arg(long, global = true, env = "CGDEV_LOCK_TIMEOUT", value_name = "TIME", default_value = "30s", value_parser = duration)]
    lock_timeout: std::time::Duration,
}

impl Globals {
    pub(super) fn config(&self) -> Config {
        let mut config = Config::default();
        config.state_dir.clone_from(&self.state_dir);
        config.bpffs.clone_from(&self.bpffs);
        config.cgroup_root.clone_from(&self.cgroup_root);
        config.sysroot.clone_from(&self.sysroot);
        config.driver_root.clone_from(&self.driver_root);
        config.config_file.clone_from(&self.config);
        config.allow_root = self.allow_root;
        config.lock_timeout = self.lock_timeout;
        config
    }
}

// Only the chosen command's flags are built, which a short run notices. A doc comment or an `after_help` on a
// struct of flags would then replace the command's own, so those belong here.
#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Command {
    /// Run a command with GPUs of its own, or otherwise confined
    #[command(after_help = run::RUN_HELP)]
    Run(run::RunArgs),
    /// Keep GPUs for all your processes, such as a notebook's
    Reserve(claims::ReserveArgs),
    /// End a reservation, or another claim
    Release(claims::ReleaseArgs),
    /// Show who has each GPU, how busy it is, and who waits
    Status(super::status::StatusArgs),
    /// Add up each user's GPU hours
    Usage(super::accounting::UsageArgs),
    /// List the accelerators, their health and their holders
    Devices,
    /// List the claims
    Claims(claims::ClaimsArgs),
    /// Read the accelerators' sensors
    Stats(devices::StatsArgs),
    /// Check the accelerators for faults, and set or lift a quarantine
    Health(devices::HealthArgs),
    /// Say whether the filters in force allow a device, and which rule decides
    #[command(after_help = FORMS)]
    Check(check::CheckArgs),
    /// Replace a cgroup's base: a default, then ordered rules
    #[command(after_help = FORMS)]
    Set(changes::SetArgs),
    /// Allow devices, whatever the base says
    #[command(after_help = FORMS)]
    Allow(changes::AllowArgs),
    /// Deny devices, whatever the base says
    #[command(after_help = FORMS)]
    Deny(changes::DenyArgs),
    /// Drop a cgroup's policy and its filter, or one owner's edits
    Remove(changes::RemoveArgs),
    /// List the managed cgroups
    List,
    /// Show a cgroup's rules, and every other filter in force on it
    Show(inspect::ShowArgs),
    /// List the changes that were made: when, what and by whom
    History(super::history::HistoryArgs),
    /// Bring the kernel in line with the checkpoint
    Recover,
    /// Report where the kernel differs from the checkpoint
    Verify,
    /// Read or repair the store
    #[command(subcommand)]
    Checkpoint(CheckpointCommand),
    /// Take over the filters of a runtime or of systemd
    Adopt(runtimes::AdoptArgs),
    /// Confine a container from an OCI createRuntime hook
    #[command(after_help = runtimes::HOOK_HELP)]
    Hook(runtimes::HookArgs),
    /// List the processes that have a device open or mapped
    Holders(access::DeviceArgs),
    /// List the cgroups that may open a device
    WhoCan(access::DeviceArgs),
    /// Give a cgroup accelerators that no other claim has
    Claim(claims::ClaimArgs),
    /// Close accelerators to all who were not given them
    #[command(subcommand)]
    Guard(super::guards::GuardCommand),
    /// Quarantine an accelerator, and wait until no claim or process has it
    Drain(super::drain::DrainArgs),
    /// Update an accelerator's firmware
    Firmware(accelerators::FirmwareArgs),
    /// Write a host with made-up accelerators, to try things on with --sysroot
    DemoHost(accelerators::DemoHostArgs),
    /// Serve the gRPC API, and keep the kernel in line with the checkpoint
    #[cfg(feature = "daemon")]
    Daemon(super::daemon::DaemonArgs),
    /// Show what cgdev's filters refuse, as it happens
    Watch(watch::WatchArgs),
    /// Prepare this host to be shared, or have its container engines call cgdev
    #[command(subcommand)]
    Setup(super::setup::SetupCommand),
    /// Say what this host supports, and what to fix
    Doctor,
    /// Print a script that completes cgdev's arguments in a shell
    Completions(manual::CompletionsArgs),
    /// Write a manual page for each command
    #[command(hide = true)]
    Man(manual::ManArgs),
}

#[derive(Subcommand)]
pub(super) enum CheckpointCommand {
    /// Print all that is readable of the store
    Dump,
    /// Rebuild a damaged store from what is readable and from the filters in force
    Repair,
}
