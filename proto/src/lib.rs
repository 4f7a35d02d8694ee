//! The protobuf messages of cgdev, generated from the `.proto` files in this crate.

/// The package `cgdev.v1`.
#[allow(missing_docs, reason = "the .proto files comment only what a name does not say")]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/cgdev.v1.rs"));
}
