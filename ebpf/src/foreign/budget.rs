//! The bound on time and memory.

use super::Unreadable;

/// What one run of a program may spend: several times what a chain of 10,000 rules needs.
const UNITS: usize = 4_000_000;

/// The work done in one run. A unit is about one instruction followed, or one range copied.
#[derive(Default)]
pub struct Budget {
    spent: usize,
}

impl Budget {
    /// Records work, and fails if that was too much.
    pub fn spend(&mut self, units: usize) -> Result<(), Unreadable> {
        self.spent = self.spent.saturating_add(units);
        if self.spent > UNITS { Err(Unreadable::TooComplex) } else { Ok(()) }
    }
}
