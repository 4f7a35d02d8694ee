//! Drops the rules, and the bits of rules, that can never decide anything.

use rustc_hash::FxHashMap;

use crate::{Access, Name, Named, Rule, Selector, Subject};

/// Removes from an ordered list what later rules override, now and however names move.
///
/// A rule by number overrides earlier ones by number that it covers. A rule by name overrides only earlier ones of the
/// same name: its numbers may move, and would then uncover whatever was dropped.
pub(crate) fn tidy(rules: &mut Vec<Rule>) {
    let mut later = Later::default();
    later.numbers.reserve(rules.len());
    let deciding: Vec<Access> = rules.iter().rev().map(|rule| later.admit(rule)).collect();
    let mut deciding = deciding.into_iter().rev();
    rules.retain_mut(|rule| {
        rule.access = deciding.next().unwrap_or(rule.access);
        !rule.access.is_empty()
    });
}

/// The bits that the rules after the one at hand decide.
#[derive(Default)]
struct Later<'a> {
    numbers: FxHashMap<Selector, Access>,
    /// Bit `s` is set once a selector of the [shape](Selector::shape) `s` was seen, which spares most look-ups.
    shapes: u8,
    names: FxHashMap<&'a Name, Vec<(&'a Named, Access)>>,
}

impl<'a> Later<'a> {
    /// Notes the rule, and gives the bits that are left for it to decide.
    #[inline]
    fn admit(&mut self, rule: &'a Rule) -> Access {
        match &rule.subject {
            Subject::Numbers(selector) => {
                let wider = self.wider(*selector);
                let same = self.numbers.entry(*selector).or_insert(Access::empty());
                let left = rule.access - wider - *same;
                *same |= left;
                self.shapes |= 1 << selector.shape();
                left
            }
            Subject::Named(named) => {
                let everywhere = self.numbers.get(&Selector::ALL).copied().unwrap_or(Access::empty());
                let namesakes = self.names.entry(&named.name).or_default();
                let covering = namesakes.iter().filter(|(later, _)| covers(later, named));
                let left = covering.fold(rule.access - everywhere, |left, (_, bits)| left - *bits);
                if !left.is_empty() {
                    namesakes.push((named, left));
                }
                left
            }
        }
    }

    /// The bits that later rules decide through selectors with more wildcards.
    fn wider(&self, selector: Selector) -> Access {
        let shape = selector.shape();
        let seen = self.shapes & !(1 << shape);
        let shapes = 0..(u8::BITS - seen.leading_zeros()) as u8;
        let wider = shapes.filter(|other| seen >> other & 1 == 1 && other & shape == shape);
        wider.filter_map(|other| self.numbers.get(&selector.widened(other)).copied()).collect()
    }
}

fn covers(later: &Named, earlier: &Named) -> bool {
    earlier
        .referents
        .iter()
        .all(|old| later.referents.iter().any(|new| new.selector == old.selector && new.access.contains(old.access)))
}
