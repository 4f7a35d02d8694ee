mod assembler;
mod interpreter;
mod random;
mod readable;
mod unreadable;

use std::collections::BTreeSet;

use aya_obj::generated::{BPF_DEVCG_DEV_BLOCK, BPF_DEVCG_DEV_CHAR};
use cgdev_state::limits::{MAJORS, MINORS};
use cgdev_state::{DeviceType, Node, Requests, Table};

use self::assembler::{Insn, assemble};
use super::{Unreadable, evaluate};

fn read(program: &[Insn]) -> Result<Table, Unreadable> {
    evaluate(&assemble(program))
}

fn on_char(table: &Table, major: u32, minor: u32) -> Requests {
    table.get(Node::new(DeviceType::Char, major, minor).unwrap())
}

/// Compares a table with the interpreter on both sides of some of the table's edges, and on the `extra` devices.
fn assert_agrees(program: &[Insn], table: &Table, extra: &[(u32, u32)]) {
    let mut devices = BTreeSet::from_iter(extra.iter().copied());
    for &(key, row) in sample(table.majors()) {
        for &(minor, _) in sample(table.row(row)) {
            let (major, major_before) = (key % MAJORS, key.wrapping_sub(1) % MAJORS);
            devices.extend([(major, minor), (major, minor.wrapping_sub(1) % MINORS), (major_before, minor)]);
        }
    }
    for (major, minor) in devices {
        for (device_type, code) in [(DeviceType::Block, BPF_DEVCG_DEV_BLOCK), (DeviceType::Char, BPF_DEVCG_DEV_CHAR)] {
            let run = |access: u32| interpreter::run(program, [access << 16 | code as u32, major, minor]);
            let passes = |access: u32| if access & 1 == 1 && access > 1 { run(1) & run(access - 1) } else { run(access) } << access;
            let node = Node::new(device_type, major, minor).unwrap();
            assert_eq!(table.get(node), Requests((0..8).map(passes).sum::<u32>() as u8), "on {node:?}");
        }
    }
}

fn sample<T>(items: &[T]) -> impl Iterator<Item = &T> {
    items.iter().step_by(items.len().div_ceil(5))
}
