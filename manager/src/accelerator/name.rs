//! Names in CDI's form, `vendor/class=id`, where the vendor may be left out.

use std::fmt;
use std::str::FromStr;

use cgdev_state::{ParseError, Text};
use serde::{Serialize, Serializer};

use super::Request;
use super::request::is_further_id;

/// The id that stands for every device of a kind.
pub(super) const ALL: &str = "all";

/// An accelerator's name, such as `nvidia.com/gpu=0`, `gpu=all` or `dongle=a`. Programs call it `accelerator::Name`.
///
/// One that is parsed from text may list several ids of its kind, as in `gpu=0,1`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AcceleratorName {
    kind: String,
    id: String,
}

/// Why a name or a request does not parse.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NameError {
    /// There is no `=`.
    #[error("`{}` is not an accelerator name: write KIND=ID, such as nvidia.com/gpu=0", Text(.0))]
    Form(String),
    /// The kind is empty or has a character that kinds cannot have.
    #[error("`{}` is not a kind: write CLASS or VENDOR/CLASS, such as gpu or nvidia.com/gpu", Text(.0))]
    Kind(String),
    /// A list has several kinds where one name is expected.
    #[error("`{}` names several kinds: give each on its own", Text(.0))]
    Kinds(String),
    /// The id is empty or has a character that ids cannot have.
    #[error("`{}` is not one id: write an index, an id, a PCI address or `all`", Text(.0))]
    Id(String),
    /// A request has an empty model or too many parts.
    #[error("`{}` is not a request: write KIND:COUNT, KIND:MODEL:COUNT or KIND=ID, such as gpu:2", Text(.0))]
    Request(String),
    /// A count is below zero.
    #[error("the count in `{}` is negative: ask for 0 or more", Text(.0))]
    NegativeCount(String),
    /// A count does not fit 64 bits.
    #[error("the count in `{}` is too large", Text(.0))]
    HugeCount(String),
    /// A count is missing or is not a whole number.
    #[error("the count in `{}` is not a whole number: write KIND:COUNT or KIND:MODEL:COUNT, such as gpu:2", Text(.0))]
    Count(String),
    /// The text is too long, or has a form of another tool's that cannot be taken as it is.
    #[error(transparent)]
    Spelling(#[from] ParseError),
}

impl AcceleratorName {
    /// Joins a kind and an id, ignoring space around either.
    pub fn new(kind: &str, id: &str) -> Result<Self, NameError> {
        let kind = parse_kind(kind)?;
        let id = id.trim();
        if !is_id(id) {
            return Err(NameError::Id(id.to_owned()));
        }
        Ok(Self { kind, id: id.to_owned() })
    }

    /// For parts that are known to be well formed.
    pub(super) fn of(kind: &str, id: &str) -> Self {
        Self { kind: kind.to_owned(), id: id.to_owned() }
    }

    /// What comes before the `=`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// What comes after the `=`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// A name for each of its ids.
    pub(super) fn each(&self) -> impl Iterator<Item = Self> {
        self.id.split(',').map(|id| Self::of(&self.kind, id))
    }

    pub(super) fn is_all(&self) -> bool {
        self.id.eq_ignore_ascii_case(ALL)
    }

    /// Equality as people mean it, with case ignored.
    pub(crate) fn matches(&self, other: &Self) -> bool {
        self.kind.eq_ignore_ascii_case(&other.kind) && self.id.eq_ignore_ascii_case(&other.id)
    }

    /// A key that is equal for names that match.
    pub(super) fn lowercase(&self) -> Self {
        Self { kind: self.kind.to_ascii_lowercase(), id: self.id.to_ascii_lowercase() }
    }
}

impl FromStr for AcceleratorName {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let (refuse, mut ids, mut first) = (|| NameError::Form(text.to_owned()), Vec::new(), None);
        let request = text.parse::<Request>().map_err(|error| match error {
            NameError::Kind(_) | NameError::Id(_) | NameError::Spelling(_) => error,
            _ => refuse(),
        })?;
        for part in request.into_parts() {
            let Request::Named(Self { kind, id }) = part else { return Err(refuse()) };
            if !first.get_or_insert_with(|| kind.clone()).eq_ignore_ascii_case(&kind) {
                return Err(NameError::Kinds(text.to_owned()));
            }
            ids.push(id);
        }
        Ok(Self { kind: first.ok_or_else(refuse)?, id: ids.join(",") })
    }
}

impl fmt::Display for AcceleratorName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, id) in self.id.split(',').enumerate() {
            let comma = if position == 0 { "" } else { "," };
            // Without its kind, an id such as `b:2` would read as a count.
            if position == 0 || !is_further_id(id) {
                write!(f, "{comma}{}={}", Text(&self.kind), Text(id))?;
            } else {
                write!(f, "{comma}{}", Text(id))?;
            }
        }
        Ok(())
    }
}

impl Serialize for AcceleratorName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub(super) fn parse_kind(text: &str) -> Result<String, NameError> {
    let parts: Vec<_> = text.split('/').map(str::trim).collect();
    // `+` appears in MIG profiles, such as `1g.10gb+me`.
    let is_word = |part: &&str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "_-.+".contains(c))
    };
    if parts.len() > 2 || !parts.iter().all(is_word) {
        return Err(NameError::Kind(text.trim().to_owned()));
    }
    Ok(parts.join("/"))
}

/// Ids end up in comma-separated environment variables.
pub(super) fn is_id(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() && c != ',' && c != '=')
}

/// The `gpu` of `nvidia.com/gpu`.
pub(super) fn class_of(kind: &str) -> &str {
    kind.split_once('/').map_or(kind, |(_, class)| class)
}

/// Whether `typed` is `kind`, or `kind` without its vendor.
pub(super) fn kind_matches(typed: &str, kind: &str) -> bool {
    typed.eq_ignore_ascii_case(kind) || typed.eq_ignore_ascii_case(class_of(kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spacing_is_ignored() {
        assert_eq!(" nvidia.com / gpu = 0\r\n".parse(), Ok(AcceleratorName::of("nvidia.com/gpu", "0")));
    }

    #[test]
    fn a_name_may_list_ids_of_its_kind() {
        for text in ["gpu=0,1", "gpu=0, GPU=1", "--gpus device=0,1"] {
            assert_eq!(text.parse(), Ok(AcceleratorName::of("gpu", "0,1")));
        }
    }

    #[test]
    fn a_list_of_ids_prints_as_it_parses() {
        for text in ["gpu=0,1:0,af:00.0", "dongle=a,dongle=b:2,c"] {
            assert_eq!(text.parse::<AcceleratorName>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn paths_counts_and_escapes_are_not_names() {
        for text in
            ["gpu", "=0", "gpu=", "/dev/x=1", "a/b/c=1", "gpu=0,", "gpu=0,npu=1", "gpu:1", "gpu=a=b", "gpu=\x1b[2J"]
        {
            let error = text.parse::<AcceleratorName>().unwrap_err();
            assert!(!error.to_string().contains('\x1b'), "{error}");
        }
    }
}
