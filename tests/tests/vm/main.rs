//! Tests that need a whole machine. `cargo xtask vm-test` runs them in a guest.
//!
//! An ignored test runs in a second boot if it is named `after_reboot_…`, and only with `--long` if `long` is in
//! its name. One named `before_reboot_…` prepares its module's second boot, and runs last in the first.

mod adopt;
mod adopt_engines;
mod adopt_reload;
mod agreement;
mod claim;
mod container;
mod daemon;
mod engine;
mod exclusive;
mod guard;
mod hook;
mod host;
mod judge;
mod mknod;
mod names;
#[path = "../manual/page.rs"]
mod page;
mod recipes;
mod releases;
mod setup;
mod slurm;
mod stateless;

use cgdev_tests::{Invocation, Sandbox};

/// Makes sure that this machine is one to throw away.
fn assert_guest() {
    assert!(std::env::var_os("CGDEV_TEST_VM").is_some(), "these tests change the host; run `cargo xtask vm-test`");
}

/// A sandbox in the guest.
fn guest() -> Sandbox {
    assert_guest();
    Sandbox::new().expect("the guest has all that a sandbox needs")
}

fn systemctl(args: &[&str]) -> Invocation {
    Invocation::new("systemctl").args(args)
}
