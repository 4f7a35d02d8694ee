//! How the kernel enforces a table: compile, load, attach, and read any tool's filter back.
//!
//! This crate is a part of `cgdev`, which is the one for programs to use.

mod attached;
mod compile;
mod error;
mod foreign;
mod image;
mod link;
mod loader;
mod maps;
mod pins;
mod program;
mod recent;
pub mod report;
mod sys;
mod witness;

pub use attached::{AttachMode, attached, detach, in_force, try_attach};
pub use error::KernelError;
pub use link::Link;
pub use loader::{Loader, probe};
pub use pins::Pins;
pub use program::{Program, Reading};
pub use recent::Recent;
pub use witness::{Testimony, Witness, is_witnessed_after};
