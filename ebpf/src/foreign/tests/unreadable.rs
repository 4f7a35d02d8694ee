//! Programs that must be called unknown, each for its reason.

use aya_obj::generated::*;
use cgdev_state::LimitError;

use super::assembler::*;
use super::read;
use crate::foreign::{Unreadable, evaluate};

/// The index of the first instruction after the prologue.
const BODY: usize = 6;

fn reason(body: &[Insn]) -> Unreadable {
    read(&[&prologue(), body, &verdict(1)].concat()).unwrap_err()
}

#[test]
fn an_empty_or_blank_dump_is_withheld() {
    assert_eq!(evaluate(&[0; 64]), Err(Unreadable::Withheld));
    assert_eq!(evaluate(&[]), Err(Unreadable::Withheld));
}

#[test]
fn blinded_constants_are_unknown() {
    let body = [imm(BPF_ALU | BPF_MOV, 11, 0x1234), imm(BPF_ALU | BPF_XOR, 11, 0x1235), reg(BPF_ALU | BPF_MOV, 0, 11)];
    assert_eq!(reason(&body), Unreadable::Blinded);
}

#[test]
fn calls_and_maps_are_unknown() {
    assert_eq!(reason(&[imm(BPF_JMP | BPF_CALL, 0, 0)]), Unreadable::Call(BODY));
    assert_eq!(reason(&[imm(BPF_JMP | BPF_CALL, 0, 12)]), Unreadable::TailCall(BODY));
    let [first, second] = wide_constant(6, 1);
    assert_eq!(reason(&[Insn { src: BPF_PSEUDO_MAP_VALUE as u8, ..first }, second]), Unreadable::Map(BODY));
}

#[test]
fn a_cut_dump_is_malformed() {
    assert_eq!(evaluate(&assemble(&verdict(1))[..12]), Err(Unreadable::Instruction(1)));
    assert_eq!(read(&verdict(1)[..1]), Err(Unreadable::Instruction(1)));
    assert_eq!(read(&wide_constant(0, 1)[..1]), Err(Unreadable::Instruction(0)));
}

#[test]
fn unknown_instructions_and_jumps_before_the_start_are_malformed() {
    let atomic = Insn { code: BPF_STX | BPF_ATOMIC | BPF_DW, ..store(BPF_DW, 10, -8, MAJOR) };
    let per_cpu_address = reg(BPF_ALU64 | BPF_MOV, 6, MAJOR).off(-1);
    for insn in [atomic, per_cpu_address, imm(BPF_ALU | BPF_MOV, 12, 0), imm(BPF_JMP | BPF_JA, 0, 0).off(-100)] {
        assert_eq!(reason(&[insn]), Unreadable::Instruction(BODY), "{insn:?}");
    }
}

#[test]
fn a_jump_into_a_wide_constant_is_malformed() {
    for code in [BPF_JA, BPF_JEQ, BPF_JNE] {
        let body = [&[imm(BPF_JMP | code, MAJOR, 0).off(1)], &wide_constant(6, 1)[..]].concat();
        assert_eq!(reason(&body), Unreadable::Instruction(BODY));
    }
}

#[test]
fn values_from_outside_the_request_and_the_program_are_unknown() {
    for insn in [
        load(BPF_W, 6, 1, 12),
        load(BPF_W, 6, 10, -4),
        load(BPF_W, 6, MAJOR, 0),
        store(BPF_W, 1, 4, MINOR),
        store(BPF_W, 10, -2, MINOR),
        reg(BPF_ALU | BPF_MOV, 6, 1),
        reg(BPF_JMP | BPF_JEQ, MAJOR, 9),
        exit(),
    ] {
        assert_eq!(reason(&[insn]), Unreadable::Value(BODY), "{insn:?}");
    }
}

#[test]
fn arithmetic_without_manageable_ranges_is_unknown() {
    for insn in
        [reg(BPF_ALU | BPF_OR, MAJOR, MINOR), reg(BPF_JMP | BPF_JEQ, MAJOR, MINOR), imm(BPF_JMP | BPF_JSET, MINOR, 1)]
    {
        assert_eq!(reason(&[insn]), Unreadable::Arithmetic(BODY), "{insn:?}");
    }
}

#[test]
fn a_result_other_than_allow_and_deny_is_unknown() {
    assert_eq!(reason(&verdict(2)), Unreadable::Verdict(BODY + 1));
    assert_eq!(reason(&[reg(BPF_ALU | BPF_MOV, 0, MAJOR), exit()]), Unreadable::Verdict(BODY + 1));
}

#[test]
fn an_endless_loop_runs_out_of_budget() {
    assert_eq!(reason(&[imm(BPF_JMP | BPF_JA, 0, 0).off(-1)]), Unreadable::TooComplex);
}

#[test]
fn verdicts_past_the_limit_of_a_table_are_unknown() {
    // Twenty majors get rows of 16,384 ranges that differ in one minor.
    let mut body = vec![imm(BPF_JMP | BPF_JLT, MAJOR, 20).off(2)];
    body.extend(verdict(0));
    for major in 0..20 {
        body.extend([imm(BPF_JMP | BPF_JNE, MAJOR, major).off(3), imm(BPF_JMP | BPF_JNE, MINOR, major).off(2)]);
        body.extend(verdict(1));
    }
    body.push(imm(BPF_JMP | BPF_JSET, MINOR, 64).off(2));
    body.extend(verdict(0));
    assert_eq!(reason(&body), Unreadable::TooLarge(LimitError::Ranges));
}
