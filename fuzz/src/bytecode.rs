//! The evaluator of other tools' filters, judged by the interpreter of its own tests.
//!
//! An input is a byte that chooses a form, then instructions: a dump as it is, or a body that is made mostly valid.

// The crate keeps these private, so their sources are compiled in.
#[path = "../../ebpf/src/foreign/tests/assembler.rs"]
mod assembler;
#[path = "../../ebpf/src/foreign/mod.rs"]
mod foreign;
#[path = "../../ebpf/src/foreign/tests/interpreter.rs"]
mod interpreter;

use aya_obj::generated::*;
use cgdev_state::limits::{MAJORS, MINORS};

use self::assembler::*;

const DUMP: u8 = 0;
const BODY: u8 = 1;
/// A body that gets only the top six bits of each number. Arithmetic on a whole minor takes 65,536 trials to give up.
const COARSE_BODY: u8 = 2;
const DROPPED_BITS: (i32, i32) = (6, 14);

/// A runtime's chain of rules, and a short program for each kind of instruction.
pub fn seeds() -> Vec<Vec<u8>> {
    let rule = |major, minor, access, allow| Rule { major, minor, access, allow };
    let rules = [rule(Some(195), Some(1), 4, false), rule(Some(195), None, 6, true), rule(None, Some(3), 1, true)];
    let stacked = [store(BPF_W, 10, -8, MINOR), load(BPF_H, 6, 10, -6)];
    let dumps = [chain(&rules), allowing_if(&stacked, imm(BPF_JMP | BPF_JGT, 6, 9))];
    let bodies = (0..=BPF_END).step_by(16).zip([BPF_JEQ, BPF_JGT, BPF_JSET, BPF_JSLE].into_iter().cycle());
    let bodies = bodies.map(|(operation, jump)| {
        vec![
            imm(BPF_ALU | operation, MINOR, 16),
            imm(BPF_JMP | jump, MINOR, 20).off(3),
            reg(BPF_ALU64 | operation, MAJOR, ACCESS),
            imm(BPF_JMP32 | jump, MAJOR, 8).off(1),
            imm(BPF_ALU | BPF_XOR, 0, 1),
        ]
    });
    let inputs = dumps.into_iter().map(|dump| (DUMP, dump)).chain(bodies.map(|body| (COARSE_BODY, body)));
    inputs.map(|(form, program)| [vec![form], assemble(&program)].concat()).collect()
}

/// A table says what the program does when it is run. The fuzzer's limits on time and memory watch the budget.
pub fn check(input: &[u8]) {
    let Some((form, bytes)) = input.split_first() else { return };
    let (bytes, dropped) = match *form {
        DUMP => (bytes.to_vec(), (0, 0)),
        BODY => (assemble(&around(&disassemble(bytes), (0, 0))), (0, 0)),
        _ => (assemble(&around(&disassemble(bytes), DROPPED_BITS)), DROPPED_BITS),
    };
    let Ok(table) = foreign::evaluate(&bytes) else { return };
    let program = disassemble(&bytes);
    // The table's own edges do not show one that it has missed. A program's constants are where to look for those.
    let constants: Vec<_> = program.iter().map(|insn| insn.imm as u32).filter(|&constant| constant != 0).collect();
    let pairs = constants.array_windows().rev().skip(1).take(4);
    let devices = pairs.flat_map(|&[a, b]| [(a, b), (b.wrapping_add(1), a.wrapping_add(1))]);
    let devices: Vec<_> =
        devices.map(|(major, minor)| ((major << dropped.0) % MAJORS, (minor << dropped.1) % MINORS)).collect();
    interpreter::assert_agrees(&program, &table, &devices);
}

fn disassemble(bytes: &[u8]) -> Vec<Insn> {
    let insn = |&[code, registers, off_0, off_1, ref imm @ ..]: &[u8; 8]| {
        let (low, high) = (registers & 0xf, registers >> 4);
        let (dst, src) = if cfg!(target_endian = "little") { (low, high) } else { (high, low) };
        Insn { code: code.into(), dst, src, off: i16::from_ne_bytes([off_0, off_1]), imm: i32::from_ne_bytes(*imm) }
    };
    bytes.as_chunks().0.iter().map(insn).collect()
}

/// Sets the registers and some stack, keeps jumps forward and inside, and ends in a verdict.
///
/// Few random dumps get past the decoder, and an endless loop costs a whole budget.
fn around(body: &[Insn], dropped: (i32, i32)) -> Vec<Insn> {
    let mut program = prologue();
    let shifts = [(MAJOR, dropped.0), (MINOR, dropped.1)].into_iter().filter(|shift| shift.1 != 0);
    program.extend(shifts.map(|(register, bits)| imm(BPF_ALU | BPF_RSH, register, bits)));
    program.extend(wide_constant(6, 0x8123_4567_89ab_cdef));
    program.extend([store(BPF_DW, 10, -8, 6), store(BPF_W, 10, -12, MAJOR), store(BPF_W, 10, -16, MINOR)]);
    program.extend([(0, TYPE), (7, MAJOR), (8, MINOR), (9, ACCESS)].map(|(to, from)| reg(BPF_ALU | BPF_MOV, to, from)));
    for (&insn, remaining) in body.iter().zip((1..=body.len() as i32).rev()) {
        let mut insn = Insn { dst: insn.dst % 11, src: insn.src % 11, ..insn };
        match insn.code & 7 {
            _ if insn.code == BPF_JMP32 | BPF_JA => insn.imm = insn.imm.rem_euclid(remaining),
            BPF_JMP | BPF_JMP32 => insn.off = i32::from(insn.off).rem_euclid(remaining) as i16,
            BPF_LDX if insn.src == 1 => insn.off = insn.off.rem_euclid(12),
            BPF_LDX => (insn.src, insn.off) = (10, insn.off | -16),
            BPF_ST | BPF_STX => (insn.dst, insn.off) = (10, insn.off | -16),
            _ if ![1, 8, 16, 32].contains(&insn.off) => insn.off = 0,
            _ => {}
        }
        program.push(insn);
    }
    program.extend([imm(BPF_ALU | BPF_AND, 0, 1), exit()]);
    program
}
