//! Devices by number: one node, or a set of them with wildcards.

use std::fmt;

use nix::sys::stat::{SFlag, major, minor};
use serde::Serialize;

use crate::ParseError;
use crate::limits::{MAJORS, MINORS};

/// Block and character devices are numbered apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub enum DeviceType {
    /// `b`
    #[serde(rename = "b")]
    Block,
    /// `c`
    #[serde(rename = "c")]
    Char,
}

impl DeviceType {
    /// Both types, in the order of a table.
    pub const BOTH: [Self; 2] = [Self::Block, Self::Char];

    /// Reads `b` or `c`; `a`, for both, gives `None`.
    pub(crate) fn parse(text: &str) -> Result<Option<Self>, ParseError> {
        match text.trim() {
            "a" | "A" => Ok(None),
            "b" | "B" => Ok(Some(Self::Block)),
            "c" | "C" => Ok(Some(Self::Char)),
            _ => Err(ParseError::Type(text.to_owned())),
        }
    }

    /// `block` or `char`, as systemd and sysfs spell them.
    pub fn word(self) -> &'static str {
        match self {
            Self::Block => "block",
            Self::Char => "char",
        }
    }
}

impl fmt::Display for DeviceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.word()[..1])
    }
}

/// A major or a minor: its name in messages, and its limit.
#[derive(Clone, Copy)]
pub(crate) struct Field(&'static str, u32);

impl Field {
    pub(crate) const MAJOR: Self = Self("major", MAJORS);
    pub(crate) const MINOR: Self = Self("minor", MINORS);

    pub(crate) fn check<N: TryInto<u32> + fmt::Display + Copy>(self, number: N) -> Result<u32, ParseError> {
        number.try_into().ok().filter(|&number| number < self.1).ok_or_else(|| self.refuse(number))
    }

    /// Reads a number, or `*` as `None`.
    pub(crate) fn parse(self, text: &str) -> Result<Option<u32>, ParseError> {
        match text.trim() {
            "*" => Ok(None),
            text => self.check(text.parse::<u32>().map_err(|_| self.refuse(text))?).map(Some),
        }
    }

    fn refuse(self, value: impl fmt::Display) -> ParseError {
        ParseError::Number { field: self.0, value: value.to_string(), limit: self.1 }
    }
}

/// One device, as the kernel knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Node {
    #[serde(rename = "type")]
    pub(crate) device_type: DeviceType,
    pub(crate) major: u32,
    pub(crate) minor: u32,
}

impl Node {
    /// Fails on a number that no device can have.
    pub fn new(device_type: DeviceType, major: u32, minor: u32) -> Result<Self, ParseError> {
        Ok(Self { device_type, major: Field::MAJOR.check(major)?, minor: Field::MINOR.check(minor)? })
    }

    /// The device behind a file with this `st_mode` and `st_rdev`, if it is a device node.
    pub fn from_stat(mode: u32, rdev: u64) -> Option<Self> {
        let device_type = match SFlag::from_bits_truncate(mode) & SFlag::S_IFMT {
            SFlag::S_IFBLK => DeviceType::Block,
            SFlag::S_IFCHR => DeviceType::Char,
            _ => return None,
        };
        Self::new(device_type, major(rdev).try_into().ok()?, minor(rdev).try_into().ok()?).ok()
    }

    /// Block or character.
    pub fn device_type(self) -> DeviceType {
        self.device_type
    }

    /// The major number.
    pub fn major(self) -> u32 {
        self.major
    }

    /// The minor number.
    pub fn minor(self) -> u32 {
        self.minor
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Selector::from(*self).fmt(f)
    }
}

/// A set of devices: a type, a major and a minor, each of which may be a wildcard (`None`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Selector {
    #[serde(rename = "type")]
    pub(crate) device_type: Option<DeviceType>,
    pub(crate) major: Option<u32>,
    pub(crate) minor: Option<u32>,
}

impl Selector {
    /// Every device.
    pub const ALL: Self = Self { device_type: None, major: None, minor: None };

    /// Fails on a number that no device can have.
    pub fn new(device_type: Option<DeviceType>, major: Option<u32>, minor: Option<u32>) -> Result<Self, ParseError> {
        let major = major.map(|major| Field::MAJOR.check(major)).transpose()?;
        let minor = minor.map(|minor| Field::MINOR.check(minor)).transpose()?;
        Ok(Self { device_type, major, minor })
    }

    /// Every minor of one major.
    pub fn whole_major(device_type: DeviceType, major: u32) -> Result<Self, ParseError> {
        Self::new(Some(device_type), Some(major), None)
    }

    /// The type, or `None` for both.
    pub fn device_type(self) -> Option<DeviceType> {
        self.device_type
    }

    /// The major, or `None` for any.
    pub fn major(self) -> Option<u32> {
        self.major
    }

    /// The minor, or `None` for any.
    pub fn minor(self) -> Option<u32> {
        self.minor
    }

    /// The one device that it selects, if it has no wildcard.
    pub fn node(self) -> Option<Node> {
        Some(Node { device_type: self.device_type?, major: self.major?, minor: self.minor? })
    }

    /// Whether it selects the device.
    pub fn matches(self, node: Node) -> bool {
        self.has_type(node.device_type)
            && self.major.is_none_or(|major| major == node.major)
            && self.minor.is_none_or(|minor| minor == node.minor)
    }

    pub(crate) fn has_type(self, device_type: DeviceType) -> bool {
        self.device_type.is_none_or(|own| own == device_type)
    }
}

impl From<Node> for Selector {
    fn from(node: Node) -> Self {
        Self { device_type: Some(node.device_type), major: Some(node.major), minor: Some(node.minor) }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn part(f: &mut fmt::Formatter<'_>, value: Option<impl fmt::Display>, any: &str, end: &str) -> fmt::Result {
            match value {
                Some(value) => write!(f, "{value}{end}"),
                None => write!(f, "{any}{end}"),
            }
        }
        part(f, self.device_type, "a", " ")?;
        part(f, self.major, "*", ":")?;
        part(f, self.minor, "*", "")
    }
}
