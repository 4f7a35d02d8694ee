//! Rule lists and requests, in the forms that cgdev, cgroup v1 and runc take.

use std::fmt;

use cgdev_tests::Node;
use fastrand::Rng;
use serde_json::{Value, json};

/// A set of access bits.
pub type Bits = u8;
pub const RWM: Bits = 0b111;
const LETTERS: [(char, Bits); 3] = [('r', 1), ('w', 2), ('m', 4)];

fn bits(text: &str) -> Bits {
    LETTERS.iter().filter(|(letter, _)| text.contains(*letter)).map(|(_, bit)| bit).sum()
}

fn letters(bits: Bits) -> String {
    LETTERS.iter().filter(|(_, bit)| bits & bit != 0).map(|(letter, _)| letter).collect()
}

/// A set of devices. `None` is a wildcard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Devices {
    pub block: Option<bool>,
    pub major: Option<u32>,
    pub minor: Option<u32>,
}

impl Devices {
    /// Whether it has all of the other's devices.
    pub fn covers(self, other: Self) -> bool {
        self.block.is_none_or(|_| self.block == other.block)
            && self.major.is_none_or(|_| self.major == other.major)
            && self.minor.is_none_or(|_| self.minor == other.minor)
    }

    fn kind(self) -> char {
        self.block.map_or('a', |block| if block { 'b' } else { 'c' })
    }
}

impl From<Node> for Devices {
    fn from(Node { block, major, minor }: Node) -> Self {
        Self { block: Some(block), major: Some(major), minor: Some(minor) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Rule {
    pub allow: bool,
    pub devices: Devices,
    pub bits: Bits,
}

impl Rule {
    /// Reads `allow c 60:* rw`, or `deny a`.
    pub fn parse(text: &str) -> Self {
        let words: Vec<_> = text.split([' ', ':']).collect();
        let number = |at: usize| words.get(at).and_then(|word| word.parse().ok());
        let block = (words[1] != "a").then_some(words[1] == "b");
        let devices = Devices { block, major: number(2), minor: number(3) };
        Self { allow: words[0] == "allow", devices, bits: words.get(4).map_or(RWM, |word| bits(word)) }
    }

    pub fn verdict(self) -> &'static str {
        if self.allow { "allow" } else { "deny" }
    }

    /// As `devices.allow` and `devices.deny` take it.
    pub fn entry(self) -> String {
        let [major, minor] = [self.devices.major, self.devices.minor].map(|n| n.map_or("*".into(), |n| n.to_string()));
        format!("{} {major}:{minor} {}", self.devices.kind(), letters(self.bits))
    }

    /// As an item of `linux.resources.devices`.
    pub fn oci(self) -> Value {
        let Devices { major, minor, .. } = self.devices;
        let (kind, access) = (self.devices.kind(), letters(self.bits));
        json!({ "allow": self.allow, "type": kind, "major": major, "minor": minor, "access": access })
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verdict(), self.entry())
    }
}

/// A default, and up to twelve rules over so few devices that they often meet.
pub fn random_list(seed: u64) -> Vec<Rule> {
    let (mut rng, default) = (Rng::with_seed(seed), seed % 2 == 1);
    // A rule of type `a` has the judges forget all before it, so most lists have none.
    let with_type_a = rng.u8(..6) == 0;
    let rule = |rng: &mut Rng| {
        // runc's own rules name the major 1 and the minor 3.
        let (major, minor) = (rng.choice([60, 60, 60, 60, 61, 1]), rng.choice([1, 1, 1, 1, 4, 3]));
        let devices = Devices {
            block: (!with_type_a || rng.u8(..4) != 0).then_some(rng.u8(..6) == 0),
            major: major.filter(|_| rng.u8(..6) != 0),
            minor: minor.filter(|_| rng.u8(..3) != 0),
        };
        Rule { allow: default == (rng.u8(..4) == 0), devices, bits: rng.choice([1, 1, 2, 2, 3, 4, 5, 6, 7]).unwrap() }
    };
    let first = Rule { allow: default, devices: Devices::default(), bits: RWM };
    [first].into_iter().chain((0..rng.u8(1..=12)).map(|_| rule(&mut rng))).collect()
}

/// What one call asks of the filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub node: Node,
    pub bits: Bits,
}

impl Request {
    /// Reads `c 60:1 rw`, or `c 60:1 -` for `access(F_OK)`.
    pub fn parse(text: &str) -> Self {
        let (node, access) = text.rsplit_once(' ').unwrap();
        Self { node: node.parse().unwrap(), bits: bits(access) }
    }

    /// All that a call can ask, of the devices that lists and runc name and of their neighbours.
    pub fn all() -> Vec<Self> {
        let grid = [1, 60, 61, 62].into_iter().flat_map(|major| [1, 3, 4, 6].map(|minor| (major, minor)));
        let grid = grid.flat_map(|(major, minor)| [Node::char(major, minor), Node::block(major, minor)]);
        let defaults = [(1, 5), (1, 7), (1, 8), (1, 9), (5, 0), (5, 1), (5, 2), (10, 200), (136, 1), (136, 6)];
        let nodes = grid.chain(defaults.map(|(major, minor)| Node::char(major, minor)));
        nodes.flat_map(|node| ["r", "w", "rw", "m", "-"].map(|access| Self { node, bits: bits(access) })).collect()
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.node, if self.bits == 0 { "-".into() } else { letters(self.bits) })
    }
}
