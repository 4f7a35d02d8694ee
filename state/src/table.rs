//! The canonical form of a policy: disjoint ranges of devices, each with one value.
//!
//! Ranges of (type, major) lead to rows, and a row holds ranges of minors. Equal neighbours are merged and equal rows
//! are stored once, in order of first use, so two tables that treat every device alike are equal.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::limits::{MAJORS, MAX_RANGES, MINORS};
use crate::{Access, DeviceType, LimitError, Node, Requests, Selector};

/// The number of (type, major) pairs. Block majors come first.
pub(crate) const KEYS: u32 = 2 * MAJORS;

pub(crate) fn key(device_type: DeviceType, major: u32) -> u32 {
    device_type as u32 * MAJORS + major
}

/// A value for every device; by default, the requests that pass on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table<C = Requests> {
    /// The first key of each range of majors, and its row.
    majors: Vec<(u32, Row)>,
    /// The first minor of each range and its value, row after row.
    ranges: Vec<(u32, C)>,
}

/// Where a row lies among a table's ranges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Row {
    /// The index of its first range.
    pub start: u32,
    /// The number of its ranges.
    pub len: u32,
}

impl<C: Copy + Eq + Hash> Table<C> {
    /// The same value for every device.
    pub fn uniform(value: C) -> Self {
        Self { majors: vec![(0, Row { start: 0, len: 1 })], ranges: vec![(0, value)] }
    }

    /// The first key (`major`, plus 4096 for character devices) of each range of majors, and its row.
    pub fn majors(&self) -> &[(u32, Row)] {
        &self.majors
    }

    /// The first minor and the value of each range in a row of this table.
    pub fn row(&self, row: Row) -> &[(u32, C)] {
        &self.ranges[row.start as usize..][..row.len as usize]
    }

    /// The ranges of all rows.
    pub fn ranges(&self) -> &[(u32, C)] {
        &self.ranges
    }

    /// The value for one device.
    pub fn get(&self, node: Node) -> C {
        let row = self.row(self.majors[holding(&self.majors, key(node.device_type, node.major))].1);
        row[holding(row, node.minor)].1
    }

    /// The lowest selected device whose value satisfies `wanted`.
    pub fn find(&self, selector: Selector, wanted: impl Fn(C) -> bool) -> Option<Node> {
        let types = DeviceType::BOTH.into_iter().filter(|&device_type| selector.has_type(device_type));
        types.into_iter().find_map(|device_type| {
            let (first, last) = selector.major().map_or((0, MAJORS - 1), |major| (major, major));
            let (first, last) = (key(device_type, first), key(device_type, last));
            self.majors[holding(&self.majors, first)..=holding(&self.majors, last)].iter().find_map(|&(start, row)| {
                let row = self.row(row);
                let minor = match selector.minor() {
                    Some(minor) => wanted(row[holding(row, minor)].1).then_some(minor),
                    None => row.iter().find(|range| wanted(range.1)).map(|range| range.0),
                }?;
                Some(Node { device_type, major: start.max(first) % MAJORS, minor })
            })
        })
    }

    /// Combines two tables device by device.
    pub fn zip<D, E>(&self, other: &Table<D>, combine: impl Fn(C, D) -> E) -> Result<Table<E>, LimitError>
    where
        D: Copy + Eq + Hash,
        E: Copy + Eq + Hash,
    {
        let mut builder = TableBuilder::new();
        let mut combined = FxHashMap::default();
        for (key, ours, theirs) in overlay(&self.majors, &other.majors) {
            let row = match combined.get(&(ours, theirs)) {
                Some(&row) => row,
                None => {
                    let ranges = overlay(self.row(ours), other.row(theirs));
                    let row = builder.add_row(ranges.map(|(minor, ours, theirs)| (minor, combine(ours, theirs))))?;
                    *combined.entry((ours, theirs)).or_insert(row)
                }
            };
            builder.place(key, row);
        }
        Ok(builder.finish())
    }

    /// Replaces each value.
    pub fn map<E: Copy + Eq + Hash>(&self, replace: impl Fn(C) -> E) -> Table<E> {
        self.zip(&Table::uniform(()), |value, ()| replace(value)).expect("replacing values adds no range")
    }
}

impl Table {
    /// Whether the request passes.
    pub fn passes(&self, node: Node, request: Access) -> bool {
        self.get(node).passes(request)
    }

    /// Whether every request passes.
    pub fn is_unrestricted(&self) -> bool {
        self.ranges == [(0, Requests::ALL)]
    }

    /// The table that passes what both pass.
    pub fn intersect(&self, other: &Self) -> Result<Self, LimitError> {
        self.zip(other, |ours, theirs| ours & theirs)
    }
}

/// The index of the range that holds `position`. The first range starts at 0.
fn holding<T>(ranges: &[(u32, T)], position: u32) -> usize {
    ranges.partition_point(|range| range.0 <= position) - 1
}

/// Every position at which either list of ranges changes, with the values of both from there on.
pub(crate) fn overlay<A: Copy, B: Copy>(a: &[(u32, A)], b: &[(u32, B)]) -> impl Iterator<Item = (u32, A, B)> {
    let mut next = Some((0, 0));
    std::iter::from_fn(move || {
        let (i, j) = next?;
        let end_a = a.get(i + 1).map_or(u32::MAX, |range| range.0);
        let end_b = b.get(j + 1).map_or(u32::MAX, |range| range.0);
        let end = end_a.min(end_b);
        next = (end != u32::MAX).then(|| (i + usize::from(end_a == end), j + usize::from(end_b == end)));
        Some((a[i].0.max(b[j].0), a[i].1, b[j].1))
    })
}

/// Builds a [`Table`] from rows given in ascending order.
#[derive(Debug)]
pub struct TableBuilder<C = Requests> {
    table: Table<C>,
    rows_by_hash: FxHashMap<u64, Row>,
}

impl<C: Copy + Eq + Hash> Default for TableBuilder<C> {
    fn default() -> Self {
        Self::new()
    }
}

impl<C: Copy + Eq + Hash> TableBuilder<C> {
    /// An empty builder.
    pub fn new() -> Self {
        Self { table: Table { majors: Vec::new(), ranges: Vec::new() }, rows_by_hash: FxHashMap::default() }
    }

    /// An empty builder with room for the table of this many rules by number.
    pub(crate) fn with_capacity(rules: usize) -> Self {
        let rows = rules.min(MAJORS as usize) + 1;
        let table = Table { majors: Vec::with_capacity(2 * rows), ranges: Vec::with_capacity(2 * rules + rows) };
        Self { table, rows_by_hash: FxHashMap::with_capacity_and_hasher(rows, FxBuildHasher) }
    }

    /// Gives `row` to every major from this one to the next that is pushed.
    ///
    /// Block comes before char, and majors and each row's minors ascend from 0.
    pub fn push(
        &mut self,
        device_type: DeviceType,
        first_major: u32,
        row: impl IntoIterator<Item = (u32, C)>,
    ) -> Result<(), LimitError> {
        let row = self.add_row(row)?;
        self.place(key(device_type, first_major), row);
        Ok(())
    }

    /// Stores a row, or finds it stored. A new row must be placed before the next is added.
    ///
    /// Of two ranges that start at one minor, the later holds.
    pub fn add_row(&mut self, row: impl IntoIterator<Item = (u32, C)>) -> Result<Row, LimitError> {
        let ranges = &mut self.table.ranges;
        let start = ranges.len();
        let mut row = row.into_iter().filter(|range| range.0 < MINORS).peekable();
        let mut last = None;
        while let Some((minor, value)) = row.next() {
            if row.peek().is_none_or(|next| next.0 != minor) && last.replace(value) != Some(value) {
                ranges.push((minor, value));
            }
        }
        assert!(ranges.get(start).is_some_and(|first| first.0 == 0), "a row starts at minor 0");

        let new = Row { start: start as u32, len: (ranges.len() - start) as u32 };
        let mut hash = FxBuildHasher.hash_one(self.table.row(new));
        while let Some(&known) = self.rows_by_hash.get(&hash) {
            if self.table.row(known) == self.table.row(new) {
                self.table.ranges.truncate(start);
                return Ok(known);
            }
            hash = hash.wrapping_add(1);
        }
        if self.table.ranges.len() > MAX_RANGES {
            return Err(LimitError::Ranges);
        }
        self.rows_by_hash.insert(hash, new);
        Ok(new)
    }

    /// Gives a stored row to the majors from `key` on, as [`Table::majors`] counts them.
    pub fn place(&mut self, key: u32, row: Row) {
        if self.table.majors.last().is_none_or(|last| last.1 != row) {
            self.table.majors.push((key, row));
        }
    }

    /// The table. Block major 0 must have been given a row.
    pub fn finish(self) -> Table<C> {
        assert!(self.table.majors.first().is_some_and(|first| first.0 == 0), "a table starts at block major 0");
        self.table
    }
}
