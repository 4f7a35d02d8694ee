//! Writes programs for the tests.

use aya_obj::generated::*;

/// The registers into which [`prologue`] loads the request.
pub const TYPE: u8 = 2;
pub const ACCESS: u8 = 3;
pub const MAJOR: u8 = 4;
pub const MINOR: u8 = 5;

/// A `struct bpf_insn`.
#[derive(Clone, Copy, Debug)]
pub struct Insn {
    pub code: u32,
    pub dst: u8,
    pub src: u8,
    pub off: i16,
    pub imm: i32,
}

pub fn assemble(program: &[Insn]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &Insn { code, dst, src, off, imm } in program {
        bytes.extend([code as u8, if cfg!(target_endian = "little") { src << 4 | dst } else { dst << 4 | src }]);
        bytes.extend(off.to_ne_bytes());
        bytes.extend(imm.to_ne_bytes());
    }
    bytes
}

/// An arithmetic instruction or a branch, with a constant operand.
pub fn imm(code: u32, dst: u8, imm: i32) -> Insn {
    Insn { code, dst, src: 0, off: 0, imm }
}

/// An arithmetic instruction or a branch, with a register operand.
pub fn reg(code: u32, dst: u8, src: u8) -> Insn {
    Insn { code: code | BPF_X, dst, src, off: 0, imm: 0 }
}

impl Insn {
    pub fn off(self, off: i16) -> Self {
        Self { off, ..self }
    }
}

pub fn load(size: u32, dst: u8, src: u8, off: i16) -> Insn {
    Insn { code: BPF_LDX | BPF_MEM | size, dst, src, off, imm: 0 }
}

pub fn store(size: u32, dst: u8, off: i16, src: u8) -> Insn {
    Insn { code: BPF_STX | BPF_MEM | size, dst, src, off, imm: 0 }
}

pub fn wide_constant(dst: u8, value: u64) -> [Insn; 2] {
    [imm(BPF_LD | BPF_IMM | BPF_DW, dst, value as i32), imm(0, 0, (value >> 32) as i32)]
}

pub fn exit() -> Insn {
    imm(BPF_JMP | BPF_EXIT, 0, 0)
}

pub fn verdict(value: i32) -> [Insn; 2] {
    [imm(BPF_ALU | BPF_MOV, 0, value), exit()]
}

pub fn prologue() -> Vec<Insn> {
    vec![
        load(BPF_W, TYPE, 1, 0),
        reg(BPF_ALU | BPF_MOV, ACCESS, TYPE),
        imm(BPF_ALU | BPF_AND, TYPE, 0xffff),
        imm(BPF_ALU | BPF_RSH, ACCESS, 16),
        load(BPF_W, MAJOR, 1, 4),
        load(BPF_W, MINOR, 1, 8),
    ]
}

/// After the prologue and `body`, allows the requests for which the branch is taken.
pub fn allowing_if(body: &[Insn], branch: Insn) -> Vec<Insn> {
    [&prologue(), body, &[branch.off(2)], &verdict(0), &verdict(1)].concat()
}

/// A rule for character devices, which matches requests within `access`.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub major: Option<u32>,
    pub minor: Option<u32>,
    pub access: u8,
    pub allow: bool,
}

/// A block of tests for each rule, as runtimes write them. The first match decides, and the default is deny.
pub fn chain(rules: &[Rule]) -> Vec<Insn> {
    let mut program = prologue();
    for rule in rules {
        let mut block = vec![
            imm(BPF_JMP | BPF_JNE, TYPE, BPF_DEVCG_DEV_CHAR as i32),
            reg(BPF_ALU | BPF_MOV, 1, ACCESS),
            imm(BPF_ALU | BPF_AND, 1, rule.access.into()),
            reg(BPF_JMP | BPF_JNE, 1, ACCESS),
        ];
        block.extend(rule.major.map(|major| imm(BPF_JMP | BPF_JNE, MAJOR, major as i32)));
        block.extend(rule.minor.map(|minor| imm(BPF_JMP | BPF_JNE, MINOR, minor as i32)));
        block.extend(verdict(rule.allow.into()));
        let to_end = (0..block.len() as i16).rev();
        let is_branch = |insn: &Insn| insn.code & !BPF_X == BPF_JMP | BPF_JNE;
        program.extend(block.iter().zip(to_end).map(|(insn, off)| if is_branch(insn) { insn.off(off) } else { *insn }));
    }
    program.extend(verdict(0));
    program
}
