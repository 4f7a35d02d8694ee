//! The deliberate differences, each as a precise change to cgdev's reading of a list.
//!
//! With no quirk [`permits`] must give cgdev's verdicts, and with all of a judge's it must give that judge's. So a
//! difference that no quirk explains cannot pass.

use crate::judge::rule::{Bits, Devices, RWM, Request, Rule};

/// What runc appends to every list, and the preset `standard` does too.
const RUNTIME_DEFAULTS: [&str; 10] =
    ["c *:* m", "b *:* m", "c 1:3", "c 1:8", "c 1:7", "c 5:0", "c 1:5", "c 1:9", "c 136:*", "c 5:2"];

/// A way in which a judge departs from cgdev. `docs/cgroup-v1.md` has each by this name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quirk {
    /// `c 10:200 rwm` is among the defaults.
    Tun,
    /// Type `a` stands for every device and bit, whatever follows it.
    TypeA,
    /// A rule takes nothing from an earlier one that covers more devices.
    Hole,
    /// Nor from one that covers fewer, or that it only crosses.
    Overlap,
    /// Under default deny, one entry has to allow all bits of a request.
    SplitAllow,
    /// Under default allow, one entry has to deny all bits of a request.
    PartialDeny,
    /// Under default allow, a request with no bits always passes.
    LaxExistence,
    /// Under default allow, any entry for the device refuses a request with no bits.
    StrictExistence,
}

use Quirk::*;

pub const V1: &[Quirk] = &[TypeA, Hole, Overlap, SplitAllow, LaxExistence];
pub const RUNC: &[Quirk] = &[Tun, TypeA, Hole, Overlap, SplitAllow, PartialDeny, StrictExistence];

/// The list as a runtime completes it.
pub fn with_defaults(list: &[Rule]) -> Vec<Rule> {
    let defaults = RUNTIME_DEFAULTS.map(|entry| Rule::parse(&format!("allow {entry}")));
    [&[Rule::parse("deny a")], list, &defaults].concat()
}

/// The default, and the entries that go against it for these devices.
fn exceptions(list: &[Rule], quirks: &[Quirk], devices: Devices) -> (bool, Vec<Rule>) {
    let (mut default, mut entries) = (true, Vec::<Rule>::new());
    let tun = quirks.contains(&Tun).then(|| Rule::parse("allow c 10:200"));
    for &rule in list.iter().chain(&tun) {
        let everything = rule.devices == Devices::default() && rule.bits == RWM;
        if everything || quirks.contains(&TypeA) && rule.devices.block.is_none() {
            (default, entries) = (rule.allow, Vec::new());
        } else if !rule.devices.covers(devices) {
            continue;
        } else if rule.allow == default {
            for entry in &mut entries {
                let quirk = if entry.devices.covers(rule.devices) { Hole } else { Overlap };
                if entry.devices == rule.devices || !quirks.contains(&quirk) {
                    entry.bits &= !rule.bits;
                }
            }
            entries.retain(|entry| entry.bits != 0);
        } else if let Some(same) = entries.iter_mut().find(|entry| entry.devices == rule.devices) {
            same.bits |= rule.bits;
        } else {
            entries.push(rule);
        }
    }
    (default, entries)
}

/// The verdict of a reader with these quirks.
pub fn permits(list: &[Rule], quirks: &[Quirk], Request { node, bits }: Request) -> bool {
    let (default, entries) = exceptions(list, quirks, node.into());
    let excepted: Bits = entries.iter().fold(0, |all, entry| all | entry.bits);
    let one_has_all = entries.iter().any(|entry| entry.bits & bits == bits);
    match (default, bits) {
        (false, 0) => excepted != 0,
        (false, _) if quirks.contains(&SplitAllow) => one_has_all,
        (false, _) => excepted & bits == bits,
        (true, 0) if quirks.contains(&LaxExistence) => true,
        (true, 0) if quirks.contains(&StrictExistence) => excepted == 0,
        (true, 0) => excepted != RWM,
        (true, _) if quirks.contains(&PartialDeny) => !one_has_all,
        (true, _) => excepted & bits == 0,
    }
}

/// The quirks that turn the verdict as they are added one by one.
pub fn causes(list: &[Rule], quirks: &[Quirk], request: Request) -> Vec<Quirk> {
    let with_first = |count| permits(list, &quirks[..count], request);
    (0..quirks.len()).filter(|&at| with_first(at) != with_first(at + 1)).map(|at| quirks[at]).collect()
}

/// Whether a rule tries to make a [`Hole`], which runc refuses where cgroup v1 ignores it.
pub fn runc_refuses(list: &[Rule]) -> bool {
    let list = [list, &[Rule::parse("allow c 10:200")]].concat();
    list.iter().enumerate().filter(|(_, rule)| rule.devices.block.is_some()).any(|(at, rule)| {
        let (default, entries) = exceptions(&list[..at], V1, rule.devices);
        let wider = |entry: &Rule| entry.devices != rule.devices && entry.bits & rule.bits != 0;
        rule.allow == default && entries.iter().any(wider)
    })
}

/// The list without the rules for which runc would refuse it.
pub fn without_holes(list: &[Rule]) -> Vec<Rule> {
    let mut kept = Vec::new();
    for &rule in list {
        kept.push(rule);
        if runc_refuses(&with_defaults(&kept)) {
            kept.pop();
        }
    }
    kept
}
