//! Lowers ordered rules to a table, in time that follows the rules and the table rather than their product.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::limits::{MAJORS, MAX_RANGES};
use crate::table::key;
use crate::{Access, DeviceType, LimitError, Row, Rule, Table, TableBuilder, Verdict};

const BITS: [Access; 3] = [Access::MKNOD, Access::READ, Access::WRITE];

/// What one list of rules says of a device. It is silent on the bits in neither set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Opinion {
    pub(crate) allow: Access,
    pub(crate) deny: Access,
}

impl Opinion {
    pub(crate) const SILENT: Self = Self { allow: Access::empty(), deny: Access::empty() };

    /// The bits permitted once this overrides `permitted`.
    pub(crate) fn over(self, permitted: Access) -> Access {
        (permitted | self.allow) - self.deny
    }

    /// The opinion of two owners together: a deny wins.
    pub(crate) fn beside(self, other: Self) -> Self {
        let deny = self.deny | other.deny;
        Self { allow: (self.allow | other.allow) - deny, deny }
    }
}

/// For each bit, the last rule that decides it: twice its position from 1, plus 1 if it allows; 0 for none.
#[derive(Clone, Copy, Default)]
struct Rank([u32; 3]);

impl Rank {
    fn new(index: usize, verdict: Verdict, access: Access) -> Self {
        let rank = (index as u32 + 1) << 1 | u32::from(verdict == Verdict::Allow);
        Self(BITS.map(|bit| if access.contains(bit) { rank } else { 0 }))
    }

    fn max(self, other: Self) -> Self {
        Self(std::array::from_fn(|bit| self.0[bit].max(other.0[bit])))
    }

    fn opinion(self) -> Opinion {
        let bits = |wanted: fn(u32) -> bool| (0..3).filter(|&bit| wanted(self.0[bit])).map(|bit| BITS[bit]).collect();
        Opinion { allow: bits(|rank| rank & 1 == 1), deny: bits(|rank| rank != 0 && rank & 1 == 0) }
    }
}

/// The table in which each device has `value` of what the last matching rules say.
pub(crate) fn lower<C: Copy + Eq + Hash>(rules: &[Rule], value: impl Fn(Opinion) -> C) -> Result<Table<C>, LimitError> {
    let mut builder = TableBuilder::new();
    for device_type in DeviceType::BOTH {
        let mut everywhere = Rank::default();
        let (mut by_minor, mut by_major) = (Vec::new(), Vec::new());
        for (index, rule) in rules.iter().enumerate() {
            for (selector, access) in rule.selectors().filter(|(selector, _)| selector.has_type(device_type)) {
                let rank = Rank::new(index, rule.verdict, access);
                match (selector.major, selector.minor) {
                    (None, None) => everywhere = everywhere.max(rank),
                    (None, Some(minor)) => by_minor.push((minor, rank)),
                    // A major's wildcard sorts before its minors.
                    (Some(major), minor) => by_major.push(((major, minor.map_or(0, |minor| minor + 1)), rank)),
                }
            }
        }
        let mut rows = Rows::new(merged(by_minor), &value);
        let (mut next, mut unnamed) = (0, None);
        let by_major = merged(by_major);
        for group in by_major.chunk_by(|a, b| a.0.0 == b.0.0).map(Some).chain([None]) {
            let major = group.map_or(MAJORS, |group| group[0].0.0);
            if next < major {
                let row = unnamed.map_or_else(|| rows.add(&mut builder, everywhere, &[]), Ok)?;
                builder.place(key(device_type, next), *unnamed.insert(row));
            }
            let (whole, minors) = match group {
                None => break,
                Some([((_, 0), whole), minors @ ..]) => (everywhere.max(*whole), minors),
                Some(minors) => (everywhere, minors),
            };
            let row = rows.add(&mut builder, whole, minors)?;
            builder.place(key(device_type, major), row);
            next = major + 1;
        }
    }
    Ok(builder.finish())
}

/// Sorts by key, and keeps one rank for each.
fn merged<K: Ord + Copy>(mut ranks: Vec<(K, Rank)>) -> Vec<(K, Rank)> {
    ranks.sort_unstable_by_key(|entry| entry.0);
    ranks.dedup_by(|next, kept| {
        let same = next.0 == kept.0;
        if same {
            kept.1 = kept.1.max(next.1);
        }
        same
    });
    ranks
}

/// All that a major's wildcard rules mean for its row: their opinion, and for each bit how many of the `*:N` rules
/// that disagree they override.
type Backdrop = (Opinion, [usize; 3]);

/// A range of minors, by its first minor, or one minor that differs from its backdrop.
type Ranges<C> = Vec<(u32, C)>;

/// Makes the rows of one device type. A `*:N` rule reaches into every row, so rows that must be equal are made once.
struct Rows<'a, C, V> {
    by_minor: Vec<(u32, Rank)>,
    /// The sorted ranks of the `*:N` rules, by bit and then by whether they allow.
    ranks: [[Vec<u32>; 2]; 3],
    value: &'a V,
    backdrops: FxHashMap<Backdrop, Ranges<C>>,
    backdrop_ranges: usize,
    made: FxHashMap<(Backdrop, Ranges<C>), Row>,
    patches: Ranges<C>,
    row: Ranges<C>,
}

impl<'a, C: Copy + Eq + Hash, V: Fn(Opinion) -> C> Rows<'a, C, V> {
    fn new(by_minor: Vec<(u32, Rank)>, value: &'a V) -> Self {
        let ranks = std::array::from_fn(|bit| {
            [0, 1].map(|allows| {
                let ranks = by_minor.iter().map(|(_, rank)| rank.0[bit]);
                let mut ranks: Vec<_> = ranks.filter(|rank| rank & 1 == allows).collect();
                ranks.sort_unstable();
                ranks
            })
        });
        let (backdrops, made) = Default::default();
        Self { by_minor, ranks, value, backdrops, backdrop_ranges: 0, made, patches: Vec::new(), row: Vec::new() }
    }

    /// The row of a major whose wildcard rules have the rank `whole`, and whose own `minors` count from 1.
    fn add(
        &mut self,
        builder: &mut TableBuilder<C>,
        whole: Rank,
        minors: &[((u32, u32), Rank)],
    ) -> Result<Row, LimitError> {
        let value = |rank: Rank| (self.value)(rank.opinion());
        let plain = value(whole);
        if self.by_minor.is_empty() {
            let patches = minors.iter().flat_map(|&((_, end), rank)| [(end - 1, value(whole.max(rank))), (end, plain)]);
            return builder.add_row([(0, plain)].into_iter().chain(patches));
        }

        self.patches.clear();
        for &((_, end), rank) in minors {
            let shared = self.by_minor.binary_search_by_key(&(end - 1), |entry| entry.0);
            let under = shared.map_or(whole, |index| whole.max(self.by_minor[index].1));
            if value(under.max(rank)) != value(under) {
                self.patches.push((end - 1, value(under.max(rank))));
            }
        }
        let overridden = std::array::from_fn(|bit| {
            let disagreeing = &self.ranks[bit][usize::from(whole.0[bit] & 1 == 0)];
            disagreeing.partition_point(|&rank| rank < whole.0[bit])
        });
        let recipe = ((whole.opinion(), overridden), self.patches.clone());
        if let Some(&row) = self.made.get(&recipe) {
            return Ok(row);
        }

        if self.backdrop_ranges > MAX_RANGES {
            self.backdrops.clear();
            self.backdrop_ranges = 0;
        }
        let backdrop = self.backdrops.entry(recipe.0).or_insert_with(|| {
            let mut ranges = vec![(0, plain)];
            for &(minor, rank) in &self.by_minor {
                let value = value(whole.max(rank));
                if ranges.last().is_some_and(|last| last.0 == minor) {
                    ranges.pop();
                }
                if ranges.last().is_none_or(|last| last.1 != value) {
                    ranges.push((minor, value));
                }
                if value != plain {
                    ranges.push((minor + 1, plain));
                }
            }
            self.backdrop_ranges += ranges.len();
            ranges
        });
        self.row.clear();
        let mut copied = 0;
        for &(minor, value) in &self.patches {
            let reached = backdrop.partition_point(|range| range.0 <= minor);
            self.row.extend(&backdrop[copied..reached]);
            self.row.extend([(minor, value), (minor + 1, backdrop[reached - 1].1)]);
            copied = reached;
        }
        self.row.extend(&backdrop[copied..]);
        let row = builder.add_row(self.row.iter().copied())?;
        self.made.insert(recipe, row);
        Ok(row)
    }
}
