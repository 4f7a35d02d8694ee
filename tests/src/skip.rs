//! What a test does on a host that cannot run it.

use std::io::Write;

/// Passes on whether the test can run. If it cannot, this says what it needs, or fails under `CI=true`.
#[must_use]
#[track_caller]
pub fn can_run(possible: bool, needs: &str) -> bool {
    if !possible {
        assert!(std::env::var_os("CI").is_none_or(|ci| ci != "true"), "this test needs {needs}, and CI skips none");
        announce(needs);
    }
    possible
}

pub(crate) fn announce(needs: &str) {
    // `eprintln!` is captured, and shown only for a test that fails.
    let _ =
        writeln!(std::io::stderr(), "skipped {}: it needs {needs}", std::thread::current().name().unwrap_or("a test"));
}

/// Skips the test unless the condition holds: `require!(has_program("strace"), "strace")`. See [`can_run`].
#[macro_export]
macro_rules! require {
    ($possible:expr, $needs:expr) => {
        if !$crate::can_run($possible, $needs) {
            return;
        }
    };
}

/// A new [`Sandbox`](crate::Sandbox). It skips the test where there can be none.
#[macro_export]
macro_rules! sandbox {
    () => {
        match $crate::Sandbox::new() {
            Some(sandbox) => sandbox,
            None => return,
        }
    };
}

/// The path of a [`sample`](crate::sample()). It skips the test where there are no samples.
#[macro_export]
macro_rules! sample {
    ($name:expr) => {
        match $crate::sample($name) {
            Some(path) => path,
            None => return,
        }
    };
}
