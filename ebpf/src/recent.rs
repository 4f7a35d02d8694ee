//! The shared programs that this process has lately compared with their tables, and need not read back again.

use std::collections::VecDeque;
use std::sync::Arc;

use cgdev_state::Table;

use crate::{KernelError, Program};

/// A node gives most of its containers one of a few policies.
const KEPT: usize = 8;

/// All that a program is compiled from.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Source {
    pub(crate) audit: bool,
    pub(crate) reporters: u32,
    pub(crate) table: Arc<Table>,
}

#[derive(Debug)]
struct Known {
    source: Source,
    id: u32,
    /// Tells it from a later program, once ids have gone round.
    loaded_at: u64,
}

/// It holds no descriptor, so a program still goes with its last link.
#[derive(Debug, Default)]
pub struct Recent(VecDeque<Known>);

impl Recent {
    /// The program of this source, if it is known and still loaded.
    pub(crate) fn find(&mut self, source: &Source) -> Result<Option<Program>, KernelError> {
        let position = self.0.iter().position(|known| known.source == *source);
        let Some(known) = position.and_then(|position| self.0.remove(position)) else { return Ok(None) };
        match Program::by_id(known.id)? {
            Some(program) if program.loaded_at()? == known.loaded_at => {
                self.0.push_front(known);
                Ok(Some(program))
            }
            _ => Ok(None),
        }
    }

    pub(crate) fn note(&mut self, source: Source, program: &Program) -> Result<(), KernelError> {
        self.0.push_front(Known { source, id: program.id(), loaded_at: program.loaded_at()? });
        self.0.truncate(KEPT);
        Ok(())
    }
}
