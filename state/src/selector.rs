//! A set of devices by number, with wildcards.

use std::fmt;

use serde::Serialize;
use serde::ser::SerializeStruct;

use crate::device::Field;
use crate::{DeviceType, Node, ParseError};

/// The bits of the type, the major and the minor.
const FIELDS: [u64; 3] = [3 << 34, 0x1fff << 21, 0x1f_ffff];

/// A set of devices: a type, a major and a minor, each of which may be a wildcard (`None`).
// One number, because a large change mostly copies, hashes and sorts these. A field holds its value plus 1, or 0.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Selector(u64);

impl Selector {
    /// Every device.
    pub const ALL: Self = Self(0);

    /// Fails on a number that no device can have.
    pub fn new(device_type: Option<DeviceType>, major: Option<u32>, minor: Option<u32>) -> Result<Self, ParseError> {
        let major = major.map(|major| Field::MAJOR.check(major)).transpose()?;
        let minor = minor.map(|minor| Field::MINOR.check(minor)).transpose()?;
        Ok(Self::in_range(device_type, major, minor))
    }

    /// The selector of numbers that are known to be in range.
    #[inline]
    pub(crate) fn in_range(device_type: Option<DeviceType>, major: Option<u32>, minor: Option<u32>) -> Self {
        let field = |value: Option<u32>, field: u64| value.map_or(0, |it| u64::from(it) + 1) << field.trailing_zeros();
        Self(field(device_type.map(|it| it as u32), FIELDS[0]) | field(major, FIELDS[1]) | field(minor, FIELDS[2]))
    }

    /// Every minor of one major.
    #[doc(hidden)]
    pub fn whole_major(device_type: DeviceType, major: u32) -> Result<Self, ParseError> {
        Self::new(Some(device_type), Some(major), None)
    }

    /// The type, or `None` for both.
    #[inline]
    pub fn device_type(self) -> Option<DeviceType> {
        self.field(0).map(|value| if value == 0 { DeviceType::Block } else { DeviceType::Char })
    }

    /// The major, or `None` for any.
    #[inline]
    pub fn major(self) -> Option<u32> {
        self.field(1)
    }

    /// The minor, or `None` for any.
    #[inline]
    pub fn minor(self) -> Option<u32> {
        self.field(2)
    }

    /// The one device that it selects, if it has no wildcard.
    #[inline]
    pub fn node(self) -> Option<Node> {
        Some(Node { device_type: self.device_type()?, major: self.major()?, minor: self.minor()? })
    }

    /// Whether it selects the device.
    pub fn matches(self, node: Node) -> bool {
        Self::from(node).widened(self.shape()) == self
    }

    #[inline]
    pub(crate) fn has_type(self, device_type: DeviceType) -> bool {
        self.device_type().is_none_or(|own| own == device_type)
    }

    /// Which fields are wildcards: 1 the type, 2 the major and 4 the minor.
    #[inline]
    pub(crate) fn shape(self) -> u8 {
        (0..3).map(|index| u8::from(self.0 & FIELDS[index] == 0) << index).sum()
    }

    /// The same with the wildcards of `shape` too.
    #[inline]
    pub(crate) fn widened(self, shape: u8) -> Self {
        Self((0..3).filter(|index| shape >> index & 1 == 0).map(|index| self.0 & FIELDS[index]).sum())
    }

    /// Its major and minor as 34 bits that sort as selectors do, each wildcard before its numbers.
    #[inline]
    pub(crate) fn numbers(self) -> u64 {
        self.0 & !FIELDS[0]
    }

    /// The selector of both types that has these [`numbers`](Self::numbers).
    #[inline]
    pub(crate) fn from_numbers(numbers: u64) -> Self {
        Self(numbers)
    }

    #[inline]
    fn field(self, index: usize) -> Option<u32> {
        (((self.0 & FIELDS[index]) >> FIELDS[index].trailing_zeros()) as u32).checked_sub(1)
    }
}

impl From<Node> for Selector {
    #[inline]
    fn from(node: Node) -> Self {
        Self::in_range(Some(node.device_type), Some(node.major), Some(node.minor))
    }
}

impl Serialize for Selector {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Selector", 3)?;
        fields.serialize_field("type", &self.device_type())?;
        fields.serialize_field("major", &self.major())?;
        fields.serialize_field("minor", &self.minor())?;
        fields.end()
    }
}

impl fmt::Debug for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Selector({self})")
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
        part(f, self.device_type(), "a", " ")?;
        part(f, self.major(), "*", ":")?;
        part(f, self.minor(), "*", "")
    }
}
