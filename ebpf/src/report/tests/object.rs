//! What holds for the checked-in object, with no kernel involved.

use std::collections::HashSet;

use aya_obj::Object;
use aya_obj::generated::bpf_insn;

use crate::report::{OBJECT, PROGRAMS};

const CLASS: u8 = 0x07;
const JUMP_CLASSES: [u8; 2] = [0x05, 0x06];
const STORE_CLASSES: [u8; 2] = [0x02, 0x03];
const ATOMICS: [u8; 2] = [0xc3, 0xdb];
const MOVE_CONSTANT: [u8; 2] = [0xb4, 0xb7];
const LOAD_WIDE: u8 = 0x18;
const GOTO: u8 = 0x05;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

fn instructions(program: &str) -> Vec<bpf_insn> {
    let object = Object::parse(OBJECT).unwrap();
    object.functions[&object.programs[program].function_key()].instructions.clone()
}

/// What register 0 holds at each exit that any path reaches: a constant, or `None` for anything else.
fn return_values(code: &[bpf_insn]) -> HashSet<Option<i32>> {
    let (mut returned, mut seen, mut pending) = (HashSet::new(), HashSet::new(), vec![(0, None)]);
    while let Some((at, r0)) = pending.pop() {
        if !seen.insert((at, r0)) {
            continue;
        }
        let instruction: bpf_insn = code[at];
        let next = at + if instruction.code == LOAD_WIDE { 2 } else { 1 };
        let target = next.wrapping_add_signed(instruction.off.into());
        match instruction.code {
            EXIT => _ = returned.insert(r0),
            CALL => pending.push((next, None)),
            GOTO => pending.push((target, r0)),
            code if JUMP_CLASSES.contains(&(code & CLASS)) => pending.extend([(next, r0), (target, r0)]),
            code if STORE_CLASSES.contains(&(code & CLASS)) || instruction.dst_reg() != 0 => pending.push((next, r0)),
            code => pending.push((next, MOVE_CONSTANT.contains(&code).then_some(instruction.imm))),
        }
    }
    returned
}

#[test]
fn the_deny_reporter_returns_0_and_the_audit_reporter_1_on_every_path() {
    let [deny, audit] = PROGRAMS.map(|program| return_values(&instructions(program)));
    assert_eq!((deny, audit), (HashSet::from([Some(0)]), HashSet::from([Some(1)])));
}

#[test]
fn the_reporters_need_nothing_that_linux_5_10_lacks() {
    // Map lookup and update, cgroup id, boot clock, the ring buffer's five; then pid and comm, which are probed.
    // A tail call is not among them, which the walk of return values relies on.
    let helpers = [1, 2, 80, 125, 130, 131, 132, 133, 134, 14, 16];
    for instruction in PROGRAMS.into_iter().flat_map(instructions) {
        if instruction.code == CALL && instruction.src_reg() == 0 {
            assert!(helpers.contains(&instruction.imm), "helper {}", instruction.imm);
        }
        if ATOMICS.contains(&instruction.code) {
            assert_eq!(instruction.imm, 0, "the only atomic operation there is an add that fetches nothing");
        }
    }
}

#[test]
fn the_object_has_no_symbol_that_depends_on_where_it_was_built() {
    for function in Object::parse(OBJECT).unwrap().functions.values() {
        assert!(!function.name.starts_with('_'), "{} is mangled; have it inlined", function.name);
    }
}
