//! Feeds [`journal::check`].

#![no_main]

use cgdev_fuzz::{journal, sow};

libfuzzer_sys::fuzz_target!(init: sow(journal::seeds), |input: &[u8]| journal::check(input));
