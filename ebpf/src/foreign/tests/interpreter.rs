//! Runs a valid program on one request. It shares no code with the evaluator, which it judges.

use std::collections::BTreeSet;

use aya_obj::generated::*;
use cgdev_state::limits::{MAJORS, MINORS};
use cgdev_state::{DeviceType, Node, Requests, Table};

use super::assembler::Insn;

/// The request lies at address 0 and the stack ends here.
const MEMORY: usize = 1024;

/// Compares a table with the interpreter on both sides of some of the table's edges, and on the `extra` devices.
pub fn assert_agrees(program: &[Insn], table: &Table, extra: &[(u32, u32)]) {
    let mut devices = BTreeSet::from_iter(extra.iter().copied());
    for &(key, row) in sample(table.majors()) {
        for &(minor, _) in sample(table.row(row)) {
            let (major, major_before) = (key % MAJORS, key.wrapping_sub(1) % MAJORS);
            devices.extend([(major, minor), (major, minor.wrapping_sub(1) % MINORS), (major_before, minor)]);
        }
    }
    for (major, minor) in devices {
        for (device_type, code) in [(DeviceType::Block, BPF_DEVCG_DEV_BLOCK), (DeviceType::Char, BPF_DEVCG_DEV_CHAR)] {
            let run = |access: u32| run(program, [access << 16 | code as u32, major, minor]);
            let passes = |access: u32| if access & 1 == 1 && access > 1 { run(1) & run(access - 1) } else { run(access) } << access;
            let node = Node::new(device_type, major, minor).unwrap();
            assert_eq!(table.get(node), Requests((0..8).map(passes).sum::<u32>() as u8), "on {node:?}");
        }
    }
}

fn sample<T>(items: &[T]) -> impl Iterator<Item = &T> {
    items.iter().step_by(items.len().div_ceil(5))
}

/// What the program returns.
pub fn run(program: &[Insn], request: [u32; 3]) -> u32 {
    let mut memory = [0; MEMORY];
    memory[..12].copy_from_slice(request.map(u32::to_ne_bytes).as_flattened());
    let mut registers = [0; 11];
    registers[10] = MEMORY as u64;

    let mut next = 0;
    loop {
        let insn @ Insn { code, off, imm, .. } = program[next];
        next += 1;
        let (dst, src) = (usize::from(insn.dst), usize::from(insn.src));
        let operand = if code & BPF_X == 0 { imm as u64 } else { registers[src] };
        let size = [4, 2, 1, 8][code as usize >> 3 & 3];
        let bytes_at = |base: u64| {
            let start = base.wrapping_add_signed(off.into()) as usize;
            let mut addresses: Vec<_> = (start..start + size).collect();
            if cfg!(target_endian = "big") {
                addresses.reverse();
            }
            addresses.into_iter().zip((0..64).step_by(8))
        };
        match code & 7 {
            BPF_LD => {
                registers[dst] = u64::from(imm as u32) | (program[next].imm as u64) << 32;
                next += 1;
            }
            BPF_LDX => {
                let value = bytes_at(registers[src]).map(|(at, shift)| u64::from(memory[at]) << shift).sum();
                let is_signed = code & 0xe0 == BPF_MEMSX;
                registers[dst] = if is_signed { signed(value, size as u32 * 8) as u64 } else { value };
            }
            // The verifier's barrier against speculation.
            BPF_ST if code & 0xe0 != BPF_MEM => {}
            BPF_ST | BPF_STX => {
                let value = if code & 7 == BPF_ST { imm as u64 } else { registers[src] };
                bytes_at(registers[dst]).for_each(|(at, shift)| memory[at] = (value >> shift) as u8);
            }
            BPF_ALU | BPF_ALU64 => registers[dst] = arithmetic(insn, registers[dst], operand),
            _ if code == BPF_JMP | BPF_EXIT => return registers[0] as u32,
            _ if code == BPF_JMP32 | BPF_JA => next = next.wrapping_add_signed(imm as isize),
            _ if jumps(code, registers[dst], operand) => next = next.wrapping_add_signed(off.into()),
            _ => {}
        }
    }
}

fn unsigned(value: u64, bits: u32) -> i128 {
    i128::from(value) % (1 << bits)
}

fn signed(value: u64, bits: u32) -> i128 {
    let value = unsigned(value, bits);
    if value >= 1 << (bits - 1) { value - (1 << bits) } else { value }
}

fn arithmetic(Insn { code, off, imm, .. }: Insn, dst: u64, src: u64) -> u64 {
    let bits = if code & 7 == BPF_ALU { 32 } else { 64 };
    if code & 0xf0 == BPF_END {
        let swaps = bits == 64 || (code & BPF_TO_BE != 0) != cfg!(target_endian = "big");
        let swapped = dst.to_le_bytes()[..imm as usize / 8].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        return if swaps { swapped } else { unsigned(dst, imm as u32) as u64 };
    }
    let read = if off == 1 { signed } else { unsigned };
    let (a, b) = (read(dst, bits), read(src, bits));
    let shift = src % u64::from(bits);
    let result = match code & 0xf0 {
        BPF_ADD => a + b,
        BPF_SUB => a - b,
        BPF_MUL => a.wrapping_mul(b),
        BPF_DIV => a.checked_div(b).unwrap_or(0),
        BPF_MOD => a.checked_rem(b).unwrap_or(a),
        BPF_OR => a | b,
        BPF_AND => a & b,
        BPF_XOR => a ^ b,
        BPF_LSH => a << shift,
        BPF_RSH => a >> shift,
        BPF_ARSH => signed(dst, bits) >> shift,
        BPF_NEG => -a,
        BPF_MOV if off == 0 => b,
        BPF_MOV => signed(src, off as u32),
        _ => panic!("no such operation: {code:#x}"),
    };
    unsigned(result as u64, bits) as u64
}

fn jumps(code: u32, dst: u64, src: u64) -> bool {
    let bits = if code & 7 == BPF_JMP32 { 32 } else { 64 };
    let is_signed = matches!(code & 0xf0, BPF_JSGT | BPF_JSGE | BPF_JSLT | BPF_JSLE);
    let read = if is_signed { signed } else { unsigned };
    let (a, b) = (read(dst, bits), read(src, bits));
    match code & 0xf0 {
        BPF_JA => true,
        BPF_JEQ => a == b,
        BPF_JNE => a != b,
        BPF_JSET => a & b != 0,
        BPF_JGT | BPF_JSGT => a > b,
        BPF_JGE | BPF_JSGE => a >= b,
        BPF_JLT | BPF_JSLT => a < b,
        BPF_JLE | BPF_JSLE => a <= b,
        _ => panic!("no such jump: {code:#x}"),
    }
}
