//! Tests that need a whole machine. `cargo xtask vm-test` runs them in a guest.
