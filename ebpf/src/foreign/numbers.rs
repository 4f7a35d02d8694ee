//! Sets of majors or of minors.

use std::ops::Range;

/// Up to this many edges are put in place one by one; more are merged in.
const FEW_EDGES: usize = 4;

/// A set of numbers, as the ascending edges at which its ranges alternately start and end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Numbers(Vec<u32>);

impl Numbers {
    /// The numbers of one range that is not empty.
    pub fn range(range: Range<u32>) -> Self {
        Self(vec![range.start, range.end])
    }

    /// Makes the set empty, keeping its memory.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Adds a range that is not empty and lies above all the others.
    pub fn push(&mut self, range: Range<u32>) {
        match self.0.last_mut() {
            Some(end) if *end == range.start => *end = range.end,
            _ => self.0.extend([range.start, range.end]),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The cost of going through the set or copying it, in the budget's units.
    pub fn weight(&self) -> usize {
        self.0.len() / 2
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u32>> {
        self.0.as_chunks().0.iter().map(|&[start, end]| start..end)
    }

    /// From 0 on, each number at which membership may change, and whether it is a member.
    pub fn membership(&self) -> impl Iterator<Item = (u32, bool)> {
        std::iter::once((0, false)).chain(self.ranges().flat_map(|range| [(range.start, true), (range.end, false)]))
    }

    /// The numbers in both sets. The time it takes grows with `other` and the result, hardly with this set.
    pub fn intersection(&self, other: &Self) -> Self {
        let mut edges = Vec::new();
        for Range { start, end } in other.ranges() {
            let first = self.0.partition_point(|&edge| edge <= start);
            let last = self.0.partition_point(|&edge| edge < end);
            // An odd count of edges before a number puts it inside a range.
            edges.extend((first % 2 == 1).then_some(start));
            edges.extend(&self.0[first..last]);
            edges.extend((last % 2 == 1).then_some(end));
        }
        Self(edges)
    }

    /// Takes away a subset, or adds a set that has nothing in common with this one. Returns the cost.
    pub fn toggle(&mut self, other: &Self) -> usize {
        if other.0.len() <= FEW_EDGES {
            for &edge in &other.0 {
                match self.0.binary_search(&edge) {
                    Ok(index) => drop(self.0.remove(index)),
                    Err(index) => self.0.insert(index, edge),
                }
            }
            // Moving edges up or down in memory is far quicker than looking at them.
            return 1 + self.weight() / 256;
        }
        // The stable sort merges two sorted runs in linear time.
        self.0.extend(&other.0);
        self.0.sort();
        let cost = self.weight();
        self.0 = self.0.chunk_by(u32::eq).filter(|same| same.len() == 1).map(|same| same[0]).collect();
        cost
    }
}
