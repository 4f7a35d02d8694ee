//! Development tasks, run as `cargo xtask TASK`.

mod build_ebpf;
mod demo;
mod gpu_test;
mod system;
mod test;
mod vm;
mod workspace;

use std::ffi::OsString;

use anyhow::Result;
use clap::Parser;
use xshell::cmd;

/// Development tasks of cgdev. Each takes root through sudo for just the steps that need it.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build cgdev, and show a program being refused a device
    Demo,
    /// Run all tests that need no virtual machine
    Test(test::Args),
    /// Run the tests that need a whole machine, in a guest under QEMU
    VmTest(vm::Args),
    /// Try cgdev on a real NVIDIA GPU, whose settings it only reads
    GpuTest(gpu_test::Args),
    /// Measure changes and opens, in a release build
    #[command(disable_help_flag = true)]
    Bench {
        /// Passed on to the benchmark
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Rebuild the reporter's checked-in object
    BuildEbpf(build_ebpf::Args),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test(args) => test::run(args),
        Task::VmTest(args) => vm::run(args),
        Task::GpuTest(args) => gpu_test::run(args),
        Task::Bench { args } => bench(&args),
        Task::BuildEbpf(args) => build_ebpf::run(args),
    }
}

fn bench(args: &[OsString]) -> Result<()> {
    let (sh, cargo) = (workspace::shell()?, workspace::cargo());
    cmd!(sh, "{cargo} build --release -p cgdev -p cgdev-tests --bins").run()?;
    Ok(system::as_root(&sh, workspace::target_dir().join("release/bench")).args(args).run()?)
}
