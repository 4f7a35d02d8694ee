//! The harness of the end-to-end tests: they run the real command and library, and ask the real kernel.
//!
//! ```no_run
//! use cgdev_tests::{cgdev, sandbox};
//!
//! let sandbox = sandbox!();
//! let job = sandbox.cgroup("job");
//! let probe = sandbox.probe(&job);
//! cgdev!(sandbox, "set", &job, "--allow", "c 60:1 r").ok();
//! assert!(probe.allows("c 60:1 r"));
//! assert!(!probe.allows("c 60:1 rw"));
//! ```
//!
//! The tests need root. They attach filters only to cgroups that they made.

mod caller;
mod cgroup;
mod container;
pub mod engines;
mod foreign;
mod hints;
mod invocation;
pub mod kubernetes;
mod locate;
mod long_child;
mod namespace;
mod node;
mod pause;
mod pipe;
pub mod probe;
mod sandbox;
pub mod server;
mod signals;
mod skip;
mod store;
mod wait;

pub use caller::{Caller, as_user};
pub use cgroup::Cgroup;
pub use container::contained;
pub use foreign::{Attach, BpfObject, ForeignFilter, lift_locked_memory_limit};
pub use invocation::{Background, Invocation, Output};
pub use locate::{binary, example, has_program, released_binary, sample};
pub use long_child::LongChild;
pub use namespace::{bind, in_private_mounts, mount_new, unmount};
pub use node::Node;
pub use pause::{LONG_WAIT, Paused, at_each_turn};
pub use pipe::{FullPipe, ends_on};
pub use probe::Probe;
pub use sandbox::Sandbox;
pub use skip::can_run;
pub use store::{Backup, GOLDEN_ROOT, journal_frames, moved_below, reseal};
pub use wait::eventually;
