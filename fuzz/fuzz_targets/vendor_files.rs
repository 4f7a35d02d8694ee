//! Feeds [`vendor_files::check`].

#![no_main]

use cgdev_fuzz::{sow, vendor_files};

libfuzzer_sys::fuzz_target!(init: sow(vendor_files::seeds), |input: &[u8]| vendor_files::check(input));
