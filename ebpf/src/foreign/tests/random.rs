//! Seeded random programs, judged by the interpreter.

use std::cell::Cell;

use aya_obj::generated::*;
use cgdev_state::limits::{MAJORS, MINORS};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::assembler::*;
use super::{assert_agrees, read};
use crate::foreign::operation::{Comparison, Operation, Operator, Relation, Span, Width};
use crate::foreign::{Unreadable, evaluate};

const SCRATCH: u8 = 6;

fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn constant() -> impl Strategy<Value = i32> {
    prop_oneof![4 => -9..70, 1 => 0..5000, 1 => (0..32).prop_map(|bit| -1 << bit), 1 => any::<i32>()]
}

fn register() -> impl Strategy<Value = u8> {
    TYPE..=SCRATCH
}

fn with_operands(codes: &'static [u32], classes: [u32; 2]) -> impl Strategy<Value = Insn> {
    (select(codes), select(classes.to_vec()), register(), option::weighted(0.2, register()), constant()).prop_map(
        |(code, class, dst, src, value)| src.map_or(imm(class | code, dst, value), |src| reg(class | code, dst, src)),
    )
}

fn arithmetic() -> impl Strategy<Value = Insn> {
    const PLAIN: &[u32] =
        &[BPF_ADD, BPF_SUB, BPF_MUL, BPF_DIV, BPF_MOD, BPF_OR, BPF_AND, BPF_XOR, BPF_LSH, BPF_RSH, BPF_ARSH, BPF_MOV];
    let alu = |codes| with_operands(codes, [BPF_ALU, BPF_ALU64]);
    let orders = vec![BPF_ALU | BPF_TO_LE, BPF_ALU | BPF_TO_BE, BPF_ALU64];
    prop_oneof![
        12 => alu(PLAIN),
        1 => alu(&[BPF_NEG]).prop_map(|insn| imm(insn.code & !BPF_X, insn.dst, 0)),
        1 => alu(&[BPF_DIV, BPF_MOD]).prop_map(|insn| insn.off(1)),
        1 => (alu(&[BPF_MOV]), register(), 0..2u8).prop_map(|(mov, src, n)| reg(mov.code, mov.dst, src).off(8i16 << n)),
        1 => (select(orders), register(), 0..3).prop_map(|(code, dst, n)| imm(code | BPF_END, dst, 16 << n)),
    ]
}

/// An aligned access to the last eight bytes of the stack.
fn stack_access() -> impl Strategy<Value = Insn> {
    let modes = vec![BPF_LDX | BPF_MEM, BPF_LDX | BPF_MEMSX, BPF_STX | BPF_MEM, BPF_ST | BPF_MEM];
    let sizes = vec![(BPF_B, 1), (BPF_H, 2), (BPF_W, 4), (BPF_DW, 8)];
    (select(modes), select(sizes), -8..0i16, register(), constant()).prop_map(
        |(mode, (size, bytes), off, other, imm)| {
            let (dst, src) = if mode & 7 == BPF_LDX { (other, 10) } else { (10, other) };
            Insn { code: mode | size, dst, src, off: off & -bytes, imm }
        },
    )
}

fn branch() -> impl Strategy<Value = Insn> {
    const CODES: &[u32] =
        &[BPF_JEQ, BPF_JNE, BPF_JSET, BPF_JGT, BPF_JGE, BPF_JLT, BPF_JLE, BPF_JSGT, BPF_JSGE, BPF_JSLT, BPF_JSLE];
    with_operands(CODES, [BPF_JMP, BPF_JMP32])
}

/// A valid program that only jumps forward. Each branch skips, among other things, a flip of the verdict.
fn program() -> impl Strategy<Value = Vec<Insn>> {
    let block = (vec(prop_oneof![3 => arithmetic(), 1 => stack_access()], 0..3), branch(), any::<Index>());
    (any::<u64>(), vec(block, 1..6)).prop_map(|(seed, blocks)| {
        let mut program = prologue();
        program.extend(wide_constant(SCRATCH, seed));
        program.extend([store(BPF_DW, 10, -8, SCRATCH), imm(BPF_ALU | BPF_MOV, 0, 0)]);
        let end = program.len() + blocks.iter().map(|block| block.0.len() + 2).sum::<usize>();
        for (body, branch, distance) in blocks {
            program.extend(body);
            let distance = 1 + distance.index((end - program.len() - 1).min(4));
            program.extend([branch.off(distance as i16), imm(BPF_ALU | BPF_XOR, 0, 1)]);
        }
        program.push(exit());
        program
    })
}

fn devices() -> impl Strategy<Value = Vec<(u32, u32)>> {
    vec((prop_oneof![0..70u32, 0..MAJORS], prop_oneof![0..70u32, 0..MINORS]), 16)
}

#[test]
fn random_programs_are_read_as_they_run() {
    const CASES: u32 = 150;
    let readable = Cell::new(0);
    let outcome = TestRunner::new(config(CASES)).run(&(program(), devices()), |(program, devices)| {
        match read(&program) {
            Ok(table) => {
                assert_agrees(&program, &table, &devices);
                readable.set(readable.get() + 1);
            }
            Err(Unreadable::Arithmetic(_) | Unreadable::TooComplex | Unreadable::TooLarge(_)) => {}
            Err(reason) => panic!("a valid program was refused: {reason}"),
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(readable.get() > CASES * 2 / 3, "only {} programs were readable", readable.get());
}

fn rule() -> impl Strategy<Value = Rule> {
    let number = || option::weighted(0.8, 0..5u32);
    (number(), number(), 0..8u8, any::<bool>()).prop_map(|(major, minor, access, allow)| Rule {
        major,
        minor,
        access,
        allow,
    })
}

/// A span, and a value in it.
fn bounded() -> impl Strategy<Value = (Span, u64)> {
    let distance = || prop_oneof![Just(0), (any::<u64>(), 0..64).prop_map(|(bits, shift)| bits >> shift)];
    let value = prop_oneof![constant().prop_map(|value| value as u64), distance()];
    (value, distance(), distance()).prop_map(|(value, below, above)| {
        (Span { low: value.saturating_sub(below), high: value.saturating_add(above) }, value)
    })
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn random_chains_of_rules_are_read_as_they_run(rules in vec(rule(), 0..12)) {
        let program = chain(&rules);
        let devices: Vec<_> = (0..36).map(|n| (n / 6, n % 6)).collect();
        assert_agrees(&program, &read(&program).unwrap(), &devices);
    }

    #[test]
    fn damaged_programs_give_the_same_answer_twice_and_never_panic(
        program in program(),
        damage in vec((any::<Index>(), any::<u8>()), 1..4),
    ) {
        let mut bytes = assemble(&program);
        for (index, byte) in damage {
            *index.get_mut(&mut bytes) = byte;
        }
        prop_assert_eq!(evaluate(&bytes), evaluate(&bytes));
    }
}

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn bounds_hold_for_every_value_within_them((lefts, left) in bounded(), (rights, right) in bounded()) {
        use Operator::*;
        for width in [Width::Bits32, Width::Bits64] {
            let plain = [Add, Subtract, Multiply, Divide, Remainder, Or, And, Xor, ShiftLeft, ShiftRight, SignedShiftRight];
            let extensions = [8, 16, 32].map(|bits| (SignExtend, Span::exactly(bits), bits));
            for (operator, rights, right) in plain.map(|operator| (operator, rights, right)).into_iter().chain(extensions) {
                let operation = Operation { operator, width };
                let Span { low, high } = operation.bound(lefts, rights);
                prop_assert!((low..=high).contains(&operation.apply(left, right)), "{operation:?}");
            }
            for relation in [Relation::Equal, Relation::Less, Relation::SignedLess, Relation::SharesBit] {
                let comparison = Comparison { relation, width };
                let holds = comparison.holds(left, right);
                prop_assert_ne!(comparison.decide(lefts, rights), Some(!holds), "{:?}", comparison);
                prop_assert_eq!(comparison.decide(Span::exactly(left), Span::exactly(right)), Some(holds));
            }
        }
    }
}
