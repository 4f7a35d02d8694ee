//! Feeds [`names::check`].

#![no_main]

use cgdev_fuzz::{names, sow};

libfuzzer_sys::fuzz_target!(init: sow(names::seeds), |input: &[u8]| names::check(input));
