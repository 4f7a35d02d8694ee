//! Turns the kernel's dump into a few kinds of instruction.

use aya_obj::generated::*;

use super::Unreadable;
use super::operation::{Comparison, Operation, Operator, Relation, Width};

/// The register that holds the verdict at exit.
pub const RESULT: u8 = 0;
/// The register that points to the request on entry.
pub const CONTEXT: u8 = 1;
/// The register that points just past the stack, and the last that programs may name.
pub const FRAME: u8 = 10;
/// `BPF_REG_AX`, which appears only in code that the kernel wrote.
const HIDDEN: u8 = 11;
/// The mode of the speculation barrier that the verifier inserts. It is not in the kernel's public headers.
const BPF_NOSPEC: u32 = 0xc0;

const INSTRUCTION_SIZE: usize = 8;

/// An input of an instruction.
#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Register(u8),
    Constant(u64),
}

/// `size` bytes at `offset` from where register `base` points.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub base: u8,
    pub offset: i16,
    pub size: u8,
}

/// One instruction. Jump targets are indices into the program, not checked against its end.
#[derive(Clone, Copy, Debug)]
pub enum Instruction {
    Compute { destination: u8, operation: Operation, left: Operand, right: Operand },
    Load { destination: u8, address: Address, signed: bool },
    Store { address: Address, value: Operand },
    Branch { comparison: Comparison, left: Operand, right: Operand, then: usize, otherwise: usize },
    Jump(usize),
    Exit,
}

/// Decodes a dump, keeping each instruction's index.
pub fn program(bytes: &[u8]) -> Result<Vec<Instruction>, Unreadable> {
    let (slots, rest) = bytes.as_chunks::<INSTRUCTION_SIZE>();
    // Refusing a blinded program, the kernel still reports its length and leaves the caller's buffer as it was.
    if bytes.iter().all(|&byte| byte == 0) {
        return Err(Unreadable::Withheld);
    }
    if !rest.is_empty() {
        return Err(Unreadable::Instruction(slots.len()));
    }

    let (mut program, mut second_halves) = (Vec::with_capacity(slots.len()), Vec::new());
    let mut slots = slots.iter().enumerate().map(|(index, bytes)| Slot::new(index, bytes));
    while let Some(slot) = slots.next() {
        if slot.dst == HIDDEN || slot.src == HIDDEN {
            return Err(Unreadable::Blinded);
        }
        if slot.dst > FRAME || slot.src > FRAME {
            return Err(slot.malformed());
        }
        if slot.code == BPF_LD | BPF_IMM | BPF_DW {
            program.extend([slot.wide_constant(slots.next())?, Instruction::Jump(slot.index + 2)]);
            second_halves.push(slot.index + 1);
            continue;
        }
        let instruction = match slot.class() {
            BPF_ALU => slot.arithmetic(Width::Bits32),
            BPF_ALU64 => slot.arithmetic(Width::Bits64),
            BPF_JMP if slot.code == BPF_JMP | BPF_CALL => return Err(slot.call()),
            BPF_JMP32 => slot.jump(Width::Bits32),
            BPF_JMP => slot.jump(Width::Bits64),
            _ => slot.memory(),
        };
        program.push(instruction.ok_or_else(|| slot.malformed())?);
    }
    // The second half of a wide constant is no instruction, whatever stands in for it here.
    let is_half = |target: &usize| second_halves.binary_search(target).is_ok();
    let stray = program.iter().position(|instruction| match instruction {
        Instruction::Jump(target) => is_half(target),
        Instruction::Branch { then, otherwise, .. } => is_half(then) || is_half(otherwise),
        _ => false,
    });
    stray.map_or(Ok(program), |index| Err(Unreadable::Instruction(index)))
}

/// The fields of a `struct bpf_insn`, and its place in the program.
struct Slot {
    index: usize,
    code: u32,
    dst: u8,
    src: u8,
    off: i16,
    imm: i32,
}

impl Slot {
    fn new(index: usize, &[code, registers, off_0, off_1, ref imm @ ..]: &[u8; INSTRUCTION_SIZE]) -> Self {
        let (low, high) = (registers & 0xf, registers >> 4);
        let (dst, src) = if cfg!(target_endian = "little") { (low, high) } else { (high, low) };
        let (off, imm) = (i16::from_ne_bytes([off_0, off_1]), i32::from_ne_bytes(*imm));
        Self { index, code: code.into(), dst, src, off, imm }
    }

    fn class(&self) -> u32 {
        self.code & 0x07
    }

    fn malformed(&self) -> Unreadable {
        Unreadable::Instruction(self.index)
    }

    fn immediate(&self) -> Operand {
        Operand::Constant(i64::from(self.imm) as u64)
    }

    fn source(&self) -> Operand {
        if self.code & BPF_X == 0 { self.immediate() } else { Operand::Register(self.src) }
    }

    fn compute(&self, operator: Operator, width: Width, left: Operand, right: Operand) -> Instruction {
        Instruction::Compute { destination: self.dst, operation: Operation { operator, width }, left, right }
    }

    fn call(&self) -> Unreadable {
        if self.src == 0 && self.imm == bpf_func_id::BPF_FUNC_tail_call as i32 {
            Unreadable::TailCall(self.index)
        } else {
            Unreadable::Call(self.index)
        }
    }

    fn wide_constant(&self, second: Option<Self>) -> Result<Instruction, Unreadable> {
        let high = second.filter(|second| second.code == 0).ok_or_else(|| self.malformed())?.imm;
        let value = u64::from(high as u32) << 32 | u64::from(self.imm as u32);
        match u32::from(self.src) {
            0 => Ok(self.compute(Operator::Add, Width::Bits64, Operand::Constant(value), Operand::Constant(0))),
            BPF_PSEUDO_MAP_FD | BPF_PSEUDO_MAP_VALUE => Err(Unreadable::Map(self.index)),
            _ => Err(self.malformed()),
        }
    }

    /// Moves, negation and changes of width become operations on two operands like the rest.
    fn arithmetic(&self, width: Width) -> Option<Instruction> {
        let (destination, zero) = (Operand::Register(self.dst), Operand::Constant(0));
        let operator = match (self.code & 0xf0, self.off) {
            (BPF_MOV, 0) => return Some(self.compute(Operator::Add, width, self.source(), zero)),
            (BPF_MOV, 8 | 16 | 32) => {
                let bits = Operand::Constant(self.off as u64);
                return Some(self.compute(Operator::SignExtend, width, self.source(), bits));
            }
            (BPF_NEG, 0) => return Some(self.compute(Operator::Subtract, width, zero, destination)),
            (BPF_END, 0) => return self.byte_order(width),
            (BPF_ADD, 0) => Operator::Add,
            (BPF_SUB, 0) => Operator::Subtract,
            (BPF_MUL, 0) => Operator::Multiply,
            (BPF_DIV, 0) => Operator::Divide,
            (BPF_DIV, 1) => Operator::SignedDivide,
            (BPF_MOD, 0) => Operator::Remainder,
            (BPF_MOD, 1) => Operator::SignedRemainder,
            (BPF_OR, 0) => Operator::Or,
            (BPF_AND, 0) => Operator::And,
            (BPF_XOR, 0) => Operator::Xor,
            (BPF_LSH, 0) => Operator::ShiftLeft,
            (BPF_RSH, 0) => Operator::ShiftRight,
            (BPF_ARSH, 0) => Operator::SignedShiftRight,
            _ => return None,
        };
        Some(self.compute(operator, width, destination, self.source()))
    }

    fn byte_order(&self, width: Width) -> Option<Instruction> {
        let bits = matches!(self.imm, 16 | 32 | 64).then_some(self.imm as u64)?;
        let to_big_endian = self.code & BPF_TO_BE != 0;
        let (operator, right) = if width == Width::Bits64 || to_big_endian == cfg!(target_endian = "little") {
            (Operator::SwapBytes, bits)
        } else {
            (Operator::And, u64::MAX >> (64 - bits))
        };
        Some(self.compute(operator, Width::Bits64, Operand::Register(self.dst), Operand::Constant(right)))
    }

    /// Exchanging operands and targets leaves four relations of the eleven.
    fn jump(&self, width: Width) -> Option<Instruction> {
        let next = self.index + 1;
        let taken = next.checked_add_signed(self.off.into());
        let (dst, src) = (Operand::Register(self.dst), self.source());
        let (relation, left, right, jumps_if) = match self.code & 0xf0 {
            _ if self.code == BPF_JMP | BPF_EXIT => return Some(Instruction::Exit),
            _ if self.code == BPF_JMP | BPF_JA => return taken.map(Instruction::Jump),
            _ if self.code == BPF_JMP32 | BPF_JA => {
                return next.checked_add_signed(self.imm as isize).map(Instruction::Jump);
            }
            BPF_JEQ => (Relation::Equal, dst, src, true),
            BPF_JNE => (Relation::Equal, dst, src, false),
            BPF_JSET => (Relation::SharesBit, dst, src, true),
            BPF_JLT => (Relation::Less, dst, src, true),
            BPF_JGE => (Relation::Less, dst, src, false),
            BPF_JGT => (Relation::Less, src, dst, true),
            BPF_JLE => (Relation::Less, src, dst, false),
            BPF_JSLT => (Relation::SignedLess, dst, src, true),
            BPF_JSGE => (Relation::SignedLess, dst, src, false),
            BPF_JSGT => (Relation::SignedLess, src, dst, true),
            BPF_JSLE => (Relation::SignedLess, src, dst, false),
            _ => return None,
        };
        let (then, otherwise) = if jumps_if { (taken?, next) } else { (next, taken?) };
        Some(Instruction::Branch { comparison: Comparison { relation, width }, left, right, then, otherwise })
    }

    fn memory(&self) -> Option<Instruction> {
        let size = match self.code & 0x18 {
            BPF_B => 1,
            BPF_H => 2,
            BPF_W => 4,
            _ => 8,
        };
        let at = |base| Address { base, offset: self.off, size };
        let load = |signed| Instruction::Load { destination: self.dst, address: at(self.src), signed };
        match (self.class(), self.code & 0xe0) {
            (BPF_LDX, BPF_MEM) => Some(load(false)),
            (BPF_LDX, BPF_MEMSX) => Some(load(true)),
            (BPF_ST, BPF_MEM) => Some(Instruction::Store { address: at(self.dst), value: self.immediate() }),
            (BPF_STX, BPF_MEM) => {
                Some(Instruction::Store { address: at(self.dst), value: Operand::Register(self.src) })
            }
            (BPF_ST, BPF_NOSPEC) => Some(Instruction::Jump(self.index + 1)),
            _ => None,
        }
    }
}
