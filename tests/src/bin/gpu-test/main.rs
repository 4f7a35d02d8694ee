//! Tries cgdev on a real NVIDIA GPU that is not in MIG mode. It only reads the GPU's settings.
//!
//! It needs root, `cgdev` beside it, and the driver with its `nvidia-smi`. It has its own pins, store and cgroups.

mod checks;
mod cuda;

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, ensure};
use cgdev_tests::{Sandbox, has_program};
use clap::Parser;

/// Tries cgdev on this machine's NVIDIA GPUs.
#[derive(Parser)]
struct Args {
    /// Be the CUDA program that the checks run
    #[arg(long, hide = true)]
    cuda: bool,
    /// Keep the GPU until standard input ends
    #[arg(long, hide = true, requires = "cuda")]
    linger: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if args.cuda {
        println!("{}", serde_json::to_string(&cuda::run()?)?);
        if args.linger {
            std::io::stdin().read_to_end(&mut Vec::new())?;
        }
        return Ok(());
    }
    ensure!(has_program("nvidia-smi"), "this needs an NVIDIA GPU, and its driver's nvidia-smi on the PATH");
    // CUDA loads `nvidia-uvm` on first use, and a claim grants only the nodes of drivers that are loaded.
    cgdev_tests::Invocation::new(std::env::current_exe()?).arg("--cuda").ok();

    let mut failed = 0;
    for (name, check) in checks::ALL {
        let sandbox = Sandbox::new().context("no cgroup can be made to test in")?;
        let passed = catch_unwind(AssertUnwindSafe(|| check(&sandbox))).is_ok();
        println!("{} {name}", if passed { "ok    " } else { "FAILED" });
        failed += usize::from(!passed);
    }
    ensure!(failed == 0, "{failed} of {} checks failed", checks::ALL.len());
    Ok(())
}
