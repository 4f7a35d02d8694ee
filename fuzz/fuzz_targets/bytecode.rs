//! Feeds [`bytecode::check`].

#![no_main]

use cgdev_fuzz::{bytecode, sow};

libfuzzer_sys::fuzz_target!(init: sow(bytecode::seeds), |input: &[u8]| bytecode::check(input));
