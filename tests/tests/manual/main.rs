//! The manual is true: its commands print what it shows, its messages exist, and its links lead somewhere.

mod commands;
mod page;
mod text;

use std::fs;
use std::path::{Path, PathBuf};

fn repository(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

#[track_caller]
fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(repository(path)).unwrap()
}
