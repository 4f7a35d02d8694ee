mod assembler;
mod interpreter;
mod random;
mod readable;
mod unreadable;

use cgdev_state::{DeviceType, Node, Requests, Table};

use self::assembler::{Insn, assemble};
use self::interpreter::assert_agrees;
use super::{Unreadable, evaluate};

fn read(program: &[Insn]) -> Result<Table, Unreadable> {
    evaluate(&assemble(program))
}

fn on_char(table: &Table, major: u32, minor: u32) -> Requests {
    table.get(Node::new(DeviceType::Char, major, minor).unwrap())
}
