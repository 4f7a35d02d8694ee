//! What has been released goes on working: the command's flags and JSON, the API, the library, and the pins.
//!
//! Each surface is read as a list of facts, and compared with its file in `held/`. See [`held`].

mod descriptors;
mod held;
mod help;
mod json;
mod library;
#[cfg(target_endian = "little")]
mod pins;
