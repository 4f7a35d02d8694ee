//! What each loaded program does, read back from the kernel once.

use std::sync::Arc;

use cgdev_ebpf::{Program, Reading};
use cgdev_state::Table;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::Result;
use crate::error::Lift;

/// The most ranges, of majors or of minors, that are kept in memory. Each takes 8 or 12 bytes.
const MOST_RANGES: usize = 1 << 20;
/// What a program counts as, besides its ranges.
const PROGRAM_RANGES: usize = 64;
/// Up to this many, it is not worth looking for programs that have been unloaded.
const FEW_RANGES: usize = 1 << 12;

/// What one program does.
#[derive(Debug)]
pub(crate) struct Read {
    pub(crate) name: String,
    /// Its table, or why that is unknown.
    pub(crate) table: Result<Arc<Table>, String>,
    pub(crate) audit: bool,
    /// The id of the map of reporters that one of ours calls; 0 for one that is only planned.
    pub(crate) reporters: Option<u32>,
}

impl Read {
    /// Whether it is cgdev's, of this store or another.
    pub(crate) fn is_own(&self) -> bool {
        self.reporters.is_some()
    }

    fn ranges(&self) -> usize {
        PROGRAM_RANGES + self.table.as_ref().map_or(0, |table| table.majors().len() + table.ranges().len())
    }
}

/// Reads each program once. A loaded program never changes, and ids are not reused before two billion more are loaded.
#[derive(Debug, Default)]
pub(crate) struct Readings(Mutex<Known>);

impl Readings {
    /// What the program does, unless it has been unloaded.
    pub(crate) fn of(&self, id: u32) -> Result<Option<Arc<Read>>> {
        if let Some(read) = self.0.lock().reads.get(&id) {
            return Ok(Some(Arc::clone(read)));
        }
        let Some(program) = Program::by_id(id).lift()? else { return Ok(None) };
        let (name, reading) = program.read().lift()?;
        let (table, reporters, audit) = match reading {
            Reading::Own { table, audit, reporters } => (Ok(Arc::new(table)), Some(reporters), audit),
            Reading::Foreign(table) => (Ok(Arc::new(table)), None, false),
            Reading::Unknown(why) => (Err(why), None, false),
        };
        let read = Arc::new(Read { name, table, audit, reporters });
        self.0.lock().insert(id, Arc::clone(&read), |id| matches!(Program::by_id(id), Ok(Some(_))));
        Ok(Some(read))
    }
}

#[derive(Debug, Default)]
struct Known {
    reads: FxHashMap<u32, Arc<Read>>,
    ranges: usize,
    /// The ranges that were left when unloaded programs were last dropped.
    left: usize,
}

impl Known {
    /// Drops unloaded programs each time that it has doubled, so it holds at most twice what was once in force together.
    fn insert(&mut self, id: u32, read: Arc<Read>, is_loaded: impl Fn(u32) -> bool) {
        if self.ranges > MOST_RANGES {
            *self = Self::default();
        } else if self.ranges > FEW_RANGES.max(2 * self.left) {
            self.reads.retain(|&id, _| is_loaded(id));
            self.left = self.reads.values().map(|read| read.ranges()).sum();
            self.ranges = self.left;
        }
        self.ranges += read.ranges();
        self.reads.insert(id, read);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use cgdev_state::{Access, Rule, RuleSet, Selector, Verdict};

    use super::*;

    fn read() -> Arc<Read> {
        Arc::new(Read { name: String::new(), table: Err(String::new()), audit: false, reporters: None })
    }

    #[test]
    fn programs_that_come_and_go_are_forgotten_and_those_that_stay_are_not() {
        let (mut known, asked) = (Known::default(), Cell::new(0));
        for newest in 0..50_000 {
            let is_loaded = |id| {
                asked.set(asked.get() + 1);
                id < 100 || id + 40 >= newest
            };
            known.insert(newest, read(), is_loaded);
            assert!(known.reads.len() <= 2 * 141, "{} are kept after {newest}", known.reads.len());
        }
        assert!((0..100).all(|id| known.reads.contains_key(&id)));
        assert!(asked.get() <= 2 * 50_000, "the kernel was asked {} times", asked.get());
    }

    #[test]
    fn a_table_of_many_majors_and_few_rows_counts_as_large() {
        let whole = |major| Rule::new(Verdict::Deny, Selector::new(None, Some(major), None).unwrap(), Access::all());
        let mut rules = RuleSet::default();
        rules.set_base(Verdict::Allow, (0..4096).step_by(2).map(whole).collect());
        let table = Ok(Arc::new(rules.table().unwrap()));
        assert!(Read { name: String::new(), table, audit: false, reporters: None }.ranges() > 8192);
    }

    #[test]
    fn programs_that_all_stay_are_kept_only_up_to_the_limit() {
        let mut known = Known::default();
        (0..50_000).for_each(|id| known.insert(id, read(), |_| true));
        assert!(known.reads.len() <= MOST_RANGES / PROGRAM_RANGES + 1);
    }
}
