//! The quick form of `cargo xtask soak`.

use cgdev_tests::{Invocation, binary, sandbox};

#[test]
fn containers_that_come_and_go_leave_nothing_behind() {
    // The program makes a sandbox of its own. This one only skips the test where there can be none.
    drop(sandbox!());
    let status = Invocation::new(binary("soak")).args(["--cycles", "100"]).to_command().status().unwrap();
    assert!(status.success(), "the soak ended with {status}");
}
