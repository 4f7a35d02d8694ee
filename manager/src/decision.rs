//! What one filter says of one request, and by which rule.

use std::fmt;

use cgdev_state::{RuleSet, Table};
use serde::Serialize;

use crate::filters::InForce;
use crate::runtime::unit::is_named_scope;
use crate::{Access, DeviceType, Filter, Node, Reason, Selector, Text, Tool, Verdict};

/// Yes, no, or not to be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Answer {
    /// It passes.
    Allowed,
    /// A filter cannot be read, and no other refuses it.
    Unknown,
    /// It fails with `EPERM`.
    Denied,
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Allowed => "allowed",
            Self::Unknown => "unknown",
            Self::Denied => "denied",
        })
    }
}

/// One filter's answer to one request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Decision {
    /// The device. Of a wildcard, it is the first that is refused, or else the first.
    pub node: Node,
    /// The request.
    pub access: Access,
    /// The answer.
    pub answer: Answer,
    /// The filter.
    pub filter: Filter,
    /// The rule that decides, as stored or as recovered from the filter.
    pub reason: Option<Reason>,
    /// Why the filter cannot be read, if it cannot.
    pub unreadable: Option<String>,
    /// Whether the filter would refuse the request, were it not auditing.
    pub audited: bool,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.audited { "audited".to_owned() } else { self.answer.to_string() };
        match (&self.unreadable, &self.reason) {
            (Some(why), _) => write!(f, "{} cannot be read: {}", self.filter, Text(why)),
            (None, Some(reason)) => write!(f, "{verb} by {reason} in {}", self.filter),
            (None, None) => write!(f, "{verb} by {}", self.filter),
        }
    }
}

impl Decision {
    /// How to lift this refusal, or to learn whether it is one.
    pub fn hint(&self) -> Option<String> {
        let Some(cgroup) = &self.filter.cgroup else { return Some("allow it from the host, too".to_owned()) };
        let (target, device) = (quoted(cgroup), quoted(format_args!("{} {}", self.node, self.access)));
        Some(match (self.answer, self.filter.tool, &self.reason) {
            (Answer::Allowed, ..) => return None,
            (Answer::Unknown, ..) if self.filter.name == "cgdev" => {
                "another version of cgdev may have attached it; see whether `type -a cgdev` finds two".to_owned()
            }
            (Answer::Unknown, ..) => {
                format!("`cgdev adopt {target} --oci config.json` replaces that filter with the file's list")
            }
            (_, Tool::Cgdev, Some(Reason::Edit { owner, .. })) if *owner == crate::Owner::repair() => {
                format!("a repair left that deny; `set` the policy again, then `cgdev remove {target} --owner repair`")
            }
            (_, Tool::Cgdev, Some(Reason::Edit { owner, .. })) => {
                format!("`cgdev allow {target} {device} --owner {}` lifts that deny", quoted(owner))
            }
            (_, Tool::Cgdev, Some(Reason::Fence)) => {
                format!("{target} has only the accelerators that it claims; `cgdev devices` shows which are free")
            }
            (_, Tool::Cgdev, Some(_)) => format!("`cgdev allow {target} {device}` allows it"),
            (_, Tool::Cgdev, None) => {
                "that filter is not this store's; see `cgdev verify`, or use its own --state-dir".to_owned()
            }
            (_, Tool::Slurm, _) => "ask Slurm for the device (--gres)".to_owned(),
            (_, Tool::Systemd, _) if !is_named_scope(cgroup) => "add the device to that unit's DeviceAllow=".to_owned(),
            _ => format!("`cgdev adopt {target}` takes that filter over"),
        })
    }
}

/// A word that can be pasted into a shell.
fn quoted(word: impl fmt::Display) -> String {
    shlex::try_quote(&word.to_string()).map(Into::into).unwrap_or_default()
}

/// The requests that the kernel makes for `access`: it asks for an open or for a `mknod`, never both at once.
pub(crate) fn requests(access: Access) -> Vec<Access> {
    [access - Access::MKNOD, access & Access::MKNOD].into_iter().filter(|request| !request.is_empty()).collect()
}

/// Every request that a grant of `access` should let pass. Some filters pass `rw` and refuse `w`.
pub(crate) fn requests_within(access: Access) -> Vec<Access> {
    let mut all = requests(access);
    all.extend(
        [Access::READ, Access::WRITE].into_iter().filter(|&bit| access.contains(bit) && access - Access::MKNOD != bit),
    );
    all
}

/// The kernel runs no filter for this device, which overlay file systems use to mark deleted files.
pub(crate) fn is_whiteout(node: Node) -> bool {
    (node.device_type(), node.major(), node.minor()) == (DeviceType::Char, 0, 0)
}

impl InForce {
    /// The first selected device on which this filter refuses one of the requests, and that request.
    pub(crate) fn refusal(&self, selector: Selector, requests: &[Access]) -> Option<(Node, Access)> {
        let table =
            self.read.table.as_ref().ok().filter(|_| !self.read.audit && !selector.node().is_some_and(is_whiteout))?;
        requests.iter().find_map(|&request| Some((table.find(selector, |passing| !passing.passes(request))?, request)))
    }

    /// `stored` gives the rules behind one of this store's filters.
    pub(crate) fn decide(&self, node: Node, access: Access, stored: Option<&RuleSet>) -> Decision {
        let filter = self.filter.clone();
        let mut decision =
            Decision { node, access, answer: Answer::Allowed, filter, reason: None, unreadable: None, audited: false };
        match &self.read.table {
            Err(why) => (decision.answer, decision.unreadable) = (Answer::Unknown, Some(why.clone())),
            Ok(table) => {
                let passes = requests(access).into_iter().all(|request| table.passes(node, request));
                decision.audited = !passes && self.read.audit;
                decision.answer = if passes || self.read.audit { Answer::Allowed } else { Answer::Denied };
                let recovered = if self.read.is_own() { None } else { recovered_rules(table) };
                // The kernel's table is the truth, and a rule that says otherwise explains nothing.
                let reason = recovered.as_ref().or(stored).map(|rules| rules.explain(node, access));
                decision.reason = reason.filter(|reason| (reason.verdict() == Verdict::Allow) == passes);
            }
        }
        decision
    }
}

/// Rules that permit what the table does, bit by bit, unless they would be too many.
pub(crate) fn recovered_rules(table: &Table) -> Option<RuleSet> {
    let mut rules = RuleSet::default();
    table.describe().ok().map(|(default, base)| rules.set_base(default, base))?;
    Some(rules)
}

/// The first device that a selector selects.
pub(crate) fn first_node(selector: Selector) -> Node {
    Table::uniform(()).find(selector, |()| true).expect("every selector selects a device")
}
