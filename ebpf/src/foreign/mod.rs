//! Works out what another tool's filter decides, from its bytecode alone.
//!
//! A request has one of two types and one of eight accesses, so the program is run sixteen times with those known and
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

use aya_obj::generated::{BPF_DEVCG_DEV_BLOCK, BPF_DEVCG_DEV_CHAR};
use cgdev_state::{DeviceType, Requests, Table, TableBuilder};

pub use self::error::Unreadable;
use self::value::Terms;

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
    for access in 0..8 {
        let mut passing = TableBuilder::new();
        for (device_type, code) in [(DeviceType::Block, BPF_DEVCG_DEV_BLOCK), (DeviceType::Char, BPF_DEVCG_DEV_CHAR)] {
            let allowed = explore::allowed(&program, access << 16 | code as u32, &mut terms)?;
            for (first_major, minors) in allowed.rows() {
                passing.push(device_type, first_major, minors.membership())?;
            }
        }
        verdicts = verdicts.zip(&passing.finish(), |rest, passes| rest | Requests(u8::from(passes) << access))?;
    }
    Ok(verdicts)
}
