//! The benchmark behind `cargo xtask bench`. Every figure is a ratio of two things that were measured in turns.

mod accelerators;
mod changes;
mod daemon;
mod opens;
mod questions;
mod rules;
mod scale;
mod table;
mod timing;

use anyhow::{Context, Result};
use cgdev_tests::Sandbox;
use clap::{Parser, ValueEnum};

/// Measures cgdev in scratch cgroups. The store is in the temporary folder, so set TMPDIR to one on a real disk.
#[derive(Parser)]
struct Args {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// Time opens of this node on request, as a child of the benchmark
    #[arg(long, hide = true)]
    open: Option<std::path::PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Changes,
    Opens,
    Questions,
    Accelerators,
    Scale,
    Daemon,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(node) = args.open {
        return opens::serve(&node);
    }
    table::heading()?;
    for part in if args.parts.is_empty() { Part::value_variants() } else { &args.parts } {
        let mut sandbox = Sandbox::new().context("the benchmark needs root and cgroup2")?;
        match part {
            Part::Changes => changes::run(&sandbox),
            Part::Opens => opens::run(&sandbox),
            Part::Questions => questions::run(&sandbox),
            Part::Accelerators => accelerators::run(&mut sandbox),
            Part::Daemon => daemon::run(&sandbox),
            Part::Scale => scale::run(&sandbox),
        }?;
    }
    Ok(())
}
