//! The registers and stack of one path, and the instructions that change them.

use super::Unreadable;
use super::decode::{Address, CONTEXT, FRAME, Operand};
use super::memory::{self, Cell, Piece, Stack};
use super::operation::{Operation, Operator, Width};
use super::value::{Scalar, Terms, Value};

/// Why an instruction could not be followed.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Value,
    Arithmetic,
}

impl Fault {
    /// The error for this fault at an instruction.
    pub fn at(self, index: usize) -> Unreadable {
        match self {
            Self::Value => Unreadable::Value(index),
            Self::Arithmetic => Unreadable::Arithmetic(index),
        }
    }
}

/// All that a program can remember.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    registers: [Value; FRAME as usize + 1],
    stack: Stack,
}

impl Machine {
    /// The state in which the kernel starts a filter.
    pub fn on_entry() -> Self {
        let mut machine = Self { registers: [Value::Unset; _], stack: Stack::default() };
        machine.set(CONTEXT, Value::Context(0));
        machine.set(FRAME, Value::Stack(0));
        machine
    }

    /// The cost of copying or comparing the machine, or of searching its stack, in the budget's units.
    pub fn weight(&self) -> usize {
        8 + self.stack.cells().len()
    }

    pub fn set(&mut self, register: u8, value: Value) {
        self.registers[usize::from(register)] = value;
    }

    fn value(&self, operand: Operand) -> Value {
        match operand {
            Operand::Register(register) => self.registers[usize::from(register)],
            Operand::Constant(value) => Value::Scalar(Scalar::Constant(value)),
        }
    }

    /// An operand that must be a number.
    pub fn scalar(&self, operand: Operand) -> Result<Scalar, Fault> {
        if let Value::Scalar(scalar) = self.value(operand) { Ok(scalar) } else { Err(Fault::Value) }
    }

    /// The result of an arithmetic instruction. A pointer can only be copied, or moved by a known distance.
    pub fn compute(&self, operation: Operation, operands: [Operand; 2], terms: &mut Terms) -> Result<Value, Fault> {
        let Operation { operator, width } = operation;
        match (operator, operands.map(|operand| self.value(operand))) {
            (_, [Value::Scalar(left), Value::Scalar(right)]) => {
                terms.apply(operation, left, right).map(Value::Scalar).ok_or(Fault::Arithmetic)
            }
            (Operator::Add | Operator::Subtract, [pointer, Value::Scalar(Scalar::Constant(distance))])
            | (Operator::Add, [Value::Scalar(Scalar::Constant(distance)), pointer])
                if width == Width::Bits64 =>
            {
                moved(pointer, operation.apply(0, distance) as i64).ok_or(Fault::Value)
            }
            _ => Err(Fault::Value),
        }
    }

    /// The result of a load from the request or the stack.
    pub fn load(&self, address: Address, signed: bool, request: &[Cell], terms: &mut Terms) -> Result<Value, Fault> {
        let pieces = match self.locate(address) {
            Some(Value::Context(offset)) => memory::read(request, offset, address.size),
            Some(Value::Stack(offset)) => memory::read(self.stack.cells(), offset, address.size),
            _ => None,
        };
        let scalar = match pieces.ok_or(Fault::Value)?[..] {
            [Piece { value, size: 8, .. }] => return Ok(value),
            // A device number fits in the four bytes of its field.
            [Piece { value: number @ Value::Scalar(Scalar::Number(_)), from: 0, size: 4, .. }] => return Ok(number),
            ref pieces => assemble(pieces, terms)?,
        };
        let bits = Scalar::Constant(u64::from(address.size) * 8);
        Ok(Value::Scalar(if signed { apply(terms, Operator::SignExtend, scalar, bits)? } else { scalar }))
    }

    /// Stores to the stack.
    pub fn store(&mut self, address: Address, operand: Operand) -> Result<(), Fault> {
        let Some(Value::Stack(offset)) = self.locate(address) else { return Err(Fault::Value) };
        self.stack.write(Cell { offset, size: address.size, value: self.value(operand) }).ok_or(Fault::Value)
    }

    fn locate(&self, address: Address) -> Option<Value> {
        moved(self.value(Operand::Register(address.base)), address.offset.into())
    }
}

fn moved(pointer: Value, distance: i64) -> Option<Value> {
    let distance = i32::try_from(distance).ok()?;
    match pointer {
        Value::Context(offset) => offset.checked_add(distance).map(Value::Context),
        Value::Stack(offset) => offset.checked_add(distance).map(Value::Stack),
        Value::Unset | Value::Scalar(_) => None,
    }
}

/// Puts pieces of numbers together, with the shifts and masks that a program would use.
fn assemble(pieces: &[Piece], terms: &mut Terms) -> Result<Scalar, Fault> {
    let bits = |bytes: u8| Scalar::Constant(u64::from(bytes) * 8);
    pieces.iter().try_fold(Scalar::Constant(0), |whole, piece| {
        let Value::Scalar(scalar) = piece.value else { return Err(Fault::Value) };
        let mask = Scalar::Constant(u64::MAX >> (64 - piece.size * 8));
        let scalar = apply(terms, Operator::ShiftRight, scalar, bits(piece.from))?;
        let scalar = apply(terms, Operator::And, scalar, mask)?;
        let scalar = apply(terms, Operator::ShiftLeft, scalar, bits(piece.to))?;
        apply(terms, Operator::Add, scalar, whole)
    })
}

fn apply(terms: &mut Terms, operator: Operator, left: Scalar, right: Scalar) -> Result<Scalar, Fault> {
    terms.apply(Operation { operator, width: Width::Bits64 }, left, right).ok_or(Fault::Arithmetic)
}
