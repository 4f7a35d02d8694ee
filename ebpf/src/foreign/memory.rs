//! The two pieces of memory that a filter has without maps: the request and its stack.

use std::ops::Range;

use super::region::Axis;
use super::value::{Scalar, Value};

const STACK: Range<i32> = -512..0;

/// The low `size` bytes of a value, stored at `offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    pub offset: i32,
    pub size: u8,
    pub value: Value,
}

impl Cell {
    fn end(&self) -> i32 {
        self.offset + i32::from(self.size)
    }
}

/// The cells of a `struct bpf_cgroup_dev_ctx`.
pub fn request(access_type: u32) -> [Cell; 3] {
    [(0, Scalar::Constant(access_type.into())), (4, Scalar::Number(Axis::Major)), (8, Scalar::Number(Axis::Minor))]
        .map(|(offset, scalar)| Cell { offset, size: 4, value: Value::Scalar(scalar) })
}

/// Some bytes of a value, and their place in the value that a load yields. Bytes count from the least significant.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub value: Value,
    pub from: u8,
    pub size: u8,
    pub to: u8,
}

/// What a load of `size` bytes finds among cells, of which later ones cover earlier ones. Every byte must be set.
pub fn read(cells: &[Cell], offset: i32, size: u8) -> Option<Vec<Piece>> {
    let mut pieces: Vec<Piece> = Vec::new();
    for to in 0..size {
        let address = offset.checked_add(significance(to, size).into())?;
        let cell = cells.iter().rfind(|cell| (cell.offset..cell.end()).contains(&address))?;
        let from = significance((address - cell.offset) as u8, cell.size);
        match pieces.last_mut() {
            Some(last) if last.value == cell.value && last.from + last.size == from => last.size += 1,
            _ => pieces.push(Piece { value: cell.value, from, size: 1, to }),
        }
    }
    Some(pieces)
}

/// Turns a byte's position in memory into its significance, or back.
fn significance(byte: u8, size: u8) -> u8 {
    if cfg!(target_endian = "little") { byte } else { size - 1 - byte }
}

/// What a program has stored on its stack, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stack(Vec<Cell>);

impl Stack {
    pub fn cells(&self) -> &[Cell] {
        &self.0
    }

    /// Stores a cell, unless it lies outside the stack.
    pub fn write(&mut self, new: Cell) -> Option<()> {
        (STACK.contains(&new.offset) && new.end() <= STACK.end).then(|| {
            self.0.retain(|old| old.offset < new.offset || old.end() > new.end());
            self.0.push(new);
        })
    }
}
