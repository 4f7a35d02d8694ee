//! What is asked of a device, and which such requests pass.

use std::fmt::{self, Write};
use std::ops::{BitAnd, BitOr, Not};
use std::str::FromStr;

use crate::ParseError;

bitflags::bitflags! {
    /// Access bits, numbered as the kernel numbers them.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
    pub struct Access: u8 {
        /// `m`: make a node.
        const MKNOD = 1;
        /// `r`: open for reading.
        const READ = 2;
        /// `w`: open for writing.
        const WRITE = 4;
    }
}

const LETTERS: [(char, Access); 3] = [('r', Access::READ), ('w', Access::WRITE), ('m', Access::MKNOD)];

impl FromStr for Access {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bit = |c: char| LETTERS.iter().find(|(letter, _)| c.eq_ignore_ascii_case(letter)).map(|&(_, bit)| bit);
        let access: Option<Self> = text.trim().chars().map(bit).collect();
        access.filter(|access| !access.is_empty()).ok_or_else(|| ParseError::Access(text.to_owned()))
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        LETTERS.iter().filter(|(_, bit)| self.contains(*bit)).try_for_each(|&(letter, _)| f.write_char(letter))
    }
}

crate::text::serialize_as_text!(Access);

/// The requests that pass on one device: bit `i` stands for the request with access bits `i`.
///
/// Three permitted bits would do for cgdev's own policies. Eight requests also hold other tools' filters and the
/// intersection of two policies exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Requests(pub u8);

impl Requests {
    /// Nothing passes.
    pub const NONE: Self = Self(0);
    /// Everything passes.
    pub const ALL: Self = Self(u8::MAX);

    /// A request passes when all its bits are permitted; one with no bits, when any is.
    pub fn permitting(permitted: Access) -> Self {
        // Indexed by the permitted bits; each entry has a bit for every subset of them.
        const SUBSETS: [u8; 8] = [0x00, 0x03, 0x05, 0x0f, 0x11, 0x33, 0x55, 0xff];
        Self(SUBSETS[usize::from(permitted.bits() & 7)])
    }

    /// Whether the request passes.
    pub fn passes(self, request: Access) -> bool {
        self.0 >> (request.bits() & 7) & 1 == 1
    }

    /// The most bits that can be permitted without passing a request with bits that is refused here.
    ///
    /// Where reading and writing pass alone but not together, reading is kept.
    pub fn permitted(self) -> Access {
        let widest_first = [7, 6, 3, 5, 2, 4, 1].map(Access::from_bits_truncate);
        let fits = |access: &Access| Self::permitting(*access).0 & !self.0 & !1 == 0;
        widest_first.into_iter().find(fits).unwrap_or(Access::empty())
    }
}

impl BitAnd for Requests {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Requests {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Not for Requests {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_passes_when_all_its_bits_do_and_an_empty_one_when_any_would() {
        for permitted in (0..8).map(Access::from_bits_truncate) {
            let requests = Requests::permitting(permitted);
            assert_eq!(requests.permitted(), permitted);
            for request in (0..8).map(Access::from_bits_truncate) {
                assert_eq!(requests.passes(request), !permitted.is_empty() && permitted.contains(request));
            }
        }
    }

    #[test]
    fn bits_that_pass_only_apart_are_not_permitted_together() {
        let apart = Requests::permitting(Access::READ) | Requests::permitting(Access::WRITE);
        assert_eq!(apart.permitted(), Access::READ);
    }

    #[test]
    fn letters_come_in_any_case_and_order() {
        assert_eq!("Wr".parse(), Ok(Access::READ | Access::WRITE));
        assert_eq!(Access::all().to_string(), "rwm");
        assert!("".parse::<Access>().is_err() && "rx".parse::<Access>().is_err());
    }
}
