//! Programs whose verdicts must be read exactly.

use aya_obj::generated::*;
use cgdev_state::{DeviceType, Node, Requests, Table, TableBuilder};

use super::assembler::*;
use super::{assert_agrees, on_char, read};

/// The table that passes everything on the minors from `first` to `last` of every major, and nothing else.
fn only_minors(first: u32, last: u32) -> Table {
    let mut table = TableBuilder::new();
    table
        .push(DeviceType::Block, 0, [(0, Requests::NONE), (first, Requests::ALL), (last + 1, Requests::NONE)])
        .unwrap();
    table.finish()
}

#[test]
fn a_constant_verdict_holds_for_every_device() {
    assert_eq!(read(&verdict(1)), Ok(Table::uniform(Requests::ALL)));
    assert_eq!(read(&verdict(0)), Ok(Table::uniform(Requests::NONE)));
}

#[test]
fn a_deny_that_lets_a_wider_request_through_is_read_as_it_behaves() {
    let deny_write = Rule { major: Some(195), minor: Some(1), access: 4, allow: false };
    let table = read(&chain(&[deny_write, Rule { minor: None, access: 6, allow: true, ..deny_write }])).unwrap();
    assert_eq!(on_char(&table, 195, 0), Requests(1 << 0 | 1 << 2 | 1 << 4 | 1 << 6));
    assert_eq!(on_char(&table, 195, 1), Requests(1 << 2 | 1 << 6));
    assert_eq!(on_char(&table, 196, 0), Requests::NONE);
    assert_eq!(table.get(Node::new(DeviceType::Block, 195, 0).unwrap()), Requests::NONE);
}

#[test]
fn mknod_and_opens_that_separate_rules_allow_are_all_permitted() {
    let mknod = Rule { major: None, minor: None, access: 1, allow: true };
    let table = read(&chain(&[mknod, Rule { major: Some(195), access: 6, ..mknod }])).unwrap();
    assert_eq!(on_char(&table, 195, 0), Requests::ALL);
}

#[test]
fn ten_thousand_rules_fit_the_budget_however_they_are_spread() {
    for majors in [1, 4096] {
        let device = |n: u32| (n * 2731 % majors, n * 104_729 % (1 << 19) * 2);
        // The budget is for each access, so rules that match just one test it as well, and sooner.
        let rule = |(major, minor)| Rule { major: Some(major), minor: Some(minor), access: 0, allow: true };
        let table = read(&chain(&(0..10_000).map(device).map(rule).collect::<Vec<_>>())).unwrap();
        for (major, minor) in (0..10_000).map(device) {
            assert_eq!(on_char(&table, major, minor), Requests(1));
            assert_eq!(on_char(&table, major, minor + 1), Requests::NONE);
        }
    }
}

#[test]
fn paths_merge_once_a_register_that_told_them_apart_is_overwritten() {
    // Unmerged, these would be 512 paths that each run on to the end, far past the budget.
    let mut program = [prologue(), vec![imm(BPF_ALU | BPF_MOV, 0, 0)]].concat();
    for major in 0..512 {
        program.extend([
            imm(BPF_ALU | BPF_MOV, 6, 0),
            imm(BPF_JMP | BPF_JNE, MAJOR, major).off(2),
            imm(BPF_ALU | BPF_MOV, 6, major),
            imm(BPF_ALU | BPF_MOV, 0, major % 2),
        ]);
    }
    program.push(exit());
    assert_agrees(&program, &read(&program).unwrap(), &[(510, 0), (511, 0)]);
}

#[test]
fn narrow_loads_read_as_the_verifiers_rewrite_of_them_does() {
    let offset = if cfg!(target_endian = "little") { 2 } else { 1 };
    let is_read = imm(BPF_JMP | BPF_JEQ, 6, 2);
    let rewritten = [load(BPF_W, 6, 1, 0), imm(BPF_ALU | BPF_RSH, 6, 16), imm(BPF_ALU | BPF_AND, 6, 0xff)];
    assert_eq!(read(&allowing_if(&[load(BPF_B, 6, 1, offset)], is_read)), Ok(Table::uniform(Requests(1 << 2))));
    assert_eq!(read(&allowing_if(&rewritten, is_read)), Ok(Table::uniform(Requests(1 << 2))));
}

#[test]
fn a_compilers_range_check_by_subtraction_is_followed() {
    let program = allowing_if(&[imm(BPF_ALU | BPF_ADD, MINOR, -128)], imm(BPF_JMP32 | BPF_JLT, MINOR, 64));
    assert_eq!(read(&program), Ok(only_minors(128, 191)));
}

#[test]
fn masks_and_sign_extension_by_shifting_are_followed() {
    let body = [
        imm(BPF_ALU64 | BPF_LSH, MINOR, 32),
        imm(BPF_ALU64 | BPF_ARSH, MINOR, 32),
        imm(BPF_ALU64 | BPF_AND, MINOR, !7),
    ];
    assert_eq!(read(&allowing_if(&body, imm(BPF_JMP | BPF_JEQ, MINOR, 16))), Ok(only_minors(16, 23)));
}

#[test]
fn only_a_32_bit_branch_ignores_the_high_half_of_a_wide_constant() {
    let equal = |class| read(&allowing_if(&wide_constant(6, 1 << 32 | 7), reg(class | BPF_JEQ, MINOR, 6)));
    assert_eq!(equal(BPF_JMP32), Ok(only_minors(7, 7)));
    assert_eq!(equal(BPF_JMP), Ok(Table::uniform(Requests::NONE)));
}

#[test]
fn numbers_and_pointers_survive_spills_and_speculation_barriers() {
    let barrier = imm(BPF_ST | 0xc0, 0, 0);
    let body = [
        store(BPF_DW, 10, -8, 1),
        barrier,
        reg(BPF_ALU64 | BPF_MOV, 7, 10),
        imm(BPF_ALU64 | BPF_ADD, 7, -16),
        load(BPF_DW, 6, 7, 8),
        load(BPF_W, 6, 6, 8),
        store(BPF_W, 7, 0, 6),
        barrier,
        load(BPF_W, 8, 10, -16),
    ];
    assert_eq!(read(&allowing_if(&body, imm(BPF_JMP | BPF_JEQ, 8, 9))), Ok(only_minors(9, 9)));
}

#[test]
fn a_bounded_loop_is_unrolled() {
    let body = [
        imm(BPF_ALU64 | BPF_MOV, 6, 10),
        reg(BPF_JMP | BPF_JEQ, MINOR, 6).off(4),
        imm(BPF_ALU64 | BPF_ADD, 6, 1),
        imm(BPF_JMP | BPF_JLE, 6, 50).off(-3),
    ];
    assert_eq!(read(&[&prologue()[..], &body, &verdict(0), &verdict(1)].concat()), Ok(only_minors(10, 50)));
}

#[test]
fn a_verdict_computed_without_a_branch_is_read() {
    let body =
        [reg(BPF_ALU64 | BPF_MOV, 0, MINOR), imm(BPF_ALU64 | BPF_SUB, 0, 4), imm(BPF_ALU64 | BPF_RSH, 0, 63), exit()];
    assert_eq!(read(&[&prologue()[..], &body].concat()), Ok(only_minors(0, 3)));
}
