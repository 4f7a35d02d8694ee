//! Works out what another tool's filter decides, from its bytecode alone.
//!
//! A request has one of two types and one of five accesses, so the program is run ten times with those known and
//! the major and minor unknown. A branch on either number divides the devices between two paths, and paths that meet
//! again with equal registers go on as one. A runtime's chain of rules therefore costs time in step with its length.

mod budget;
mod decode;
mod error;
mod explore;
mod machine;
mod memory;
mod numbers;
mod operation;
mod region;
#[cfg(test)]
mod tests;
mod value;

use aya_obj::generated::{
    BPF_DEVCG_ACC_MKNOD, BPF_DEVCG_ACC_READ, BPF_DEVCG_ACC_WRITE, BPF_DEVCG_DEV_BLOCK, BPF_DEVCG_DEV_CHAR,
};
use cgdev_state::{DeviceType, Requests, Table, TableBuilder};

pub use self::error::Unreadable;
use self::value::Terms;

const MKNOD: u32 = BPF_DEVCG_ACC_MKNOD as u32;
const READ: u32 = BPF_DEVCG_ACC_READ as u32;
const WRITE: u32 = BPF_DEVCG_ACC_WRITE as u32;

/// The accesses that the kernel asks a filter for.
const ASKED: [u32; 5] = [0, MKNOD, READ, WRITE, READ | WRITE];

/// The verdict of a cgroup-device program on every request for every device.
///
/// `instructions` are the translated instructions as the kernel dumps them. Any bytes are safe to pass, and take
/// bounded time and memory.
///
/// # Errors
///
/// The answer is exact or there is none: [`Unreadable`] says what stood in the way.
pub fn evaluate(instructions: &[u8]) -> Result<Table, Unreadable> {
    let program = decode::program(instructions)?;
    let mut terms = Terms::default();
    let mut verdicts = Table::uniform(Requests::NONE);
    for access in ASKED {
        let mut passing = TableBuilder::new();
        for (device_type, code) in [(DeviceType::Block, BPF_DEVCG_DEV_BLOCK), (DeviceType::Char, BPF_DEVCG_DEV_CHAR)] {
            let allowed = explore::allowed(&program, access << 16 | code as u32, &mut terms)?;
            for (first_major, minors) in allowed.rows() {
                passing.push(device_type, first_major, minors.membership())?;
            }
        }
        verdicts = verdicts.zip(&passing.finish(), |rest, passes| rest | Requests(u8::from(passes) << access))?;
    }
    Ok(verdicts.map(with_mixed_requests))
}

/// Has `mknod` together with an open pass where both do alone. The kernel never asks for that, and crun's answer, which
/// is no unless one rule has all the bits, would make it seem that the two cannot both be permitted.
fn with_mixed_requests(Requests(asked): Requests) -> Requests {
    let opens = asked & (1 << READ | 1 << WRITE | 1 << (READ | WRITE));
    Requests(if asked & 1 << MKNOD == 0 { asked } else { asked | opens << MKNOD })
}
