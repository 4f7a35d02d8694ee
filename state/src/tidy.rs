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
    /// Bit `s` is set once a selector with the wildcards `s` was seen, which spares most look-ups.
    shapes: u8,
    names: FxHashMap<&'a Name, Vec<(&'a Named, Access)>>,
}

impl<'a> Later<'a> {
    /// Notes the rule, and gives the bits that are left for it to decide.
    fn admit(&mut self, rule: &'a Rule) -> Access {
        match &rule.subject {
            Subject::Numbers(selector) => {
                let left = rule.access - self.covering(*selector);
                *self.numbers.entry(*selector).or_insert(left) |= left;
                self.shapes |= 1 << shape(*selector);
                left
            }
            Subject::Named(named) => {
                let everywhere = self.covering(Selector::ALL);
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

    fn covering(&self, selector: Selector) -> Access {
        let wider = (0..8u8).filter(|wildcards| self.shapes >> wildcards & 1 == 1).map(|wildcards| Selector {
            device_type: selector.device_type.filter(|_| wildcards & 1 == 0),
            major: selector.major.filter(|_| wildcards & 2 == 0),
            minor: selector.minor.filter(|_| wildcards & 4 == 0),
        });
        wider.filter_map(|selector| self.numbers.get(&selector).copied()).collect()
    }
}

fn shape(selector: Selector) -> u8 {
    u8::from(selector.device_type.is_none())
        | u8::from(selector.major.is_none()) << 1
        | u8::from(selector.minor.is_none()) << 2
}

fn covers(later: &Named, earlier: &Named) -> bool {
    earlier
        .referents
        .iter()
        .all(|old| later.referents.iter().any(|new| new.selector == old.selector && new.access.contains(old.access)))
}
