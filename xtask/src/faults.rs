//! `cargo xtask faults`: the long forms of the fault matrix and of the model test.

use anyhow::Result;
use clap::ValueEnum;

use crate::{test, workspace};

/// What to try, and for how long.
#[derive(clap::Args)]
pub struct Args {
    /// The part to run [default: both]
    part: Option<Part>,
    /// Try only the rows of the matrix whose names hold this
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    scenario: String,
    /// The seeds of the model test's histories
    #[arg(long, value_name = "FIRST..END", default_value = "0..40")]
    seeds: String,
    /// The steps in each history
    #[arg(long, default_value_t = 200)]
    steps: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Every fault at every call of every kind of change
    Matrix,
    /// Random histories against a model
    Model,
}

pub fn run(Args { part, scenario, seeds, steps }: Args) -> Result<()> {
    let variables = [
        ("CGDEV_TEST_FAULTS", "all".to_owned()),
        ("CGDEV_TEST_SCENARIO", scenario),
        ("CGDEV_TEST_SEEDS", seeds),
        ("CGDEV_TEST_STEPS", steps.to_string()),
        // A proof that was skipped has not passed.
        ("CI", "true".to_owned()),
    ];
    let module = |part: &Part| match part {
        Part::Matrix => "matrix::".to_owned(),
        Part::Model => "histories::".to_owned(),
    };
    let filters: Vec<_> =
        part.as_ref().map_or(Part::value_variants(), std::slice::from_ref).iter().map(module).collect();
    test::run_as_root(&workspace::shell()?, &["--test", "promises"], &variables, &filters)
}
