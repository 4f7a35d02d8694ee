//! What a claim asks for: a name, a count as Slurm spells it, or a list of those.

use std::fmt;
use std::num::IntErrorKind;
use std::str::FromStr;

use cgdev_state::limits::MAX_NAME;
use cgdev_state::{ParseError, Text, respell_accelerators};
use serde::{Serialize, Serializer};

use super::PciAddress;
use super::name::{ALL, AcceleratorName, NameError, parse_kind};

/// One part of a claim.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Request {
    /// Particular devices: `nvidia.com/gpu=0`.
    Named(AcceleratorName),
    /// Any free devices of a kind: `gpu:2`, `gpu:a100:2`. Without a count it asks for one.
    #[non_exhaustive]
    Count {
        /// A kind, with or without its vendor.
        kind: String,
        /// Words that the device's model or profile must contain.
        model: Option<String>,
        /// How many; zero is allowed.
        count: u64,
    },
    /// Several, as they were written in one text: `gpu=0,1` or `gpu:1,licence:1`.
    #[non_exhaustive]
    List(Vec<Request>),
}

impl Request {
    /// The requests that it is made of, none of which is a list.
    pub(crate) fn into_parts(self) -> Vec<Self> {
        match self {
            Self::Named(name) => name.each().map(Self::Named).collect(),
            Self::List(parts) => parts.into_iter().flat_map(Self::into_parts).collect(),
            count => vec![count],
        }
    }
}

impl From<AcceleratorName> for Request {
    fn from(name: AcceleratorName) -> Self {
        Self::Named(name)
    }
}

impl FromStr for Request {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        if text.len() > MAX_NAME {
            return Err(ParseError::too_long("the request", MAX_NAME).into());
        }
        let mut parts = Vec::new();
        for item in respell_accelerators(text)?.split(',').map(str::trim) {
            parts.push(match (item.split_once('='), parts.last()) {
                (Some((kind, id)), _) => AcceleratorName::new(kind, id)?.into(),
                (None, Some(Self::Named(last))) if is_further_id(item) => {
                    AcceleratorName::new(last.kind(), item)?.into()
                }
                (None, _) => parse_count(item)?,
            });
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Self::List(parts) })
    }
}

/// Whether an item that follows a name is another id of its kind, as in `gpu=0,1:0`, and no count: `gpu=0,licence:1`.
pub(super) fn is_further_id(item: &str) -> bool {
    let item = item.trim_matches(is_wrapping);
    !item.contains(':')
        || item.starts_with(|c: char| c.is_ascii_digit())
        || item.starts_with("GPU-")
        || PciAddress::parse(item).is_some()
}

/// Kubernetes manifests quote their counts.
fn is_wrapping(c: char) -> bool {
    c.is_whitespace() || matches!(c, '"' | '\'')
}

fn parse_count(text: &str) -> Result<Request, NameError> {
    let parts: Vec<_> = text.split(':').map(|part| part.trim_matches(is_wrapping)).collect();
    let (kind, model, count) = match parts[..] {
        [kind] if !kind.starts_with('/') => (kind, None, "1"),
        [kind, count] if count.eq_ignore_ascii_case(ALL) => return AcceleratorName::new(kind, ALL).map(Into::into),
        [kind, model] if is_model(model) && !is_numeric(model) => (kind, Some(model), "1"),
        [kind, count] => (kind, None, count),
        [kind, model, count] if is_model(model) => (kind, Some(model), count),
        _ => return Err(NameError::Request(text.to_owned())),
    };
    let kind = parse_kind(kind)?;
    // Kubernetes has the kinds with a vendor, and its `m` means a thousandth.
    let (digits, factor) = with_suffix(count).filter(|_| !kind.contains('/')).unwrap_or((count, 1));
    let count = digits.parse::<u64>().map_err(|error| {
        let text = text.to_owned();
        match error.kind() {
            IntErrorKind::PosOverflow => NameError::HugeCount(text),
            _ if digits.parse::<f64>().is_ok_and(|count| count < 0.0) => NameError::NegativeCount(text),
            _ => NameError::Count(text),
        }
    })?;
    let count = count.checked_mul(factor).ok_or_else(|| NameError::HugeCount(text.to_owned()))?;
    Ok(Request::Count { kind, model: model.map(str::to_owned), count })
}

/// A number with one of Slurm's suffixes, `k` to `p`, and the power of 1,024 that this stands for.
fn with_suffix(count: &str) -> Option<(&str, u64)> {
    let power = "kmgtp".find(count.chars().next_back()?.to_ascii_lowercase())?;
    Some((&count[..count.len() - 1], 1024 << (10 * power)))
}

/// Whether the text is meant as a count, if perhaps not a valid one. A model such as `2080ti` or `1g.5gb` is not.
fn is_numeric(text: &str) -> bool {
    with_suffix(text).map_or(text, |(digits, _)| digits).parse::<f64>().is_ok()
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => name.fmt(f),
            Self::Count { kind, model: None, count } => write!(f, "{}:{count}", Text(kind)),
            Self::Count { kind, model: Some(model), count } => write!(f, "{}:{}:{count}", Text(kind), Text(model)),
            Self::List(parts) => f.write_str(&parts.iter().map(Self::to_string).collect::<Vec<_>>().join(",")),
        }
    }
}

impl Serialize for Request {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

fn is_model(text: &str) -> bool {
    !words(text).is_empty() && text.chars().all(|c| c == ' ' || c.is_ascii_graphic())
}

/// Whether `wanted` is a run of whole words of `model`, so that `a10` does not pick an A100.
pub(super) fn model_matches(wanted: &str, model: &str) -> bool {
    let wanted = words(wanted);
    !wanted.is_empty() && words(model).windows(wanted.len()).any(|run| run == wanted)
}

fn words(text: &str) -> Vec<String> {
    text.split([' ', '-', '_']).filter(|word| !word.is_empty()).map(str::to_ascii_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_print_as_they_parse() {
        for text in ["gpu:0", "nvidia.com/mig-1g.5gb:2", "gpu:a100:2", "licence:1", "nvidia.com/gpu=0000:3b:00.0"] {
            assert_eq!(text.parse::<Request>().unwrap().to_string(), text);
        }
        assert_eq!(" gpu : 2 ".parse::<Request>().unwrap().to_string(), "gpu:2");
        assert_eq!("gpu".parse::<Request>().unwrap().to_string(), "gpu:1");
    }

    #[test]
    fn other_tools_requests_are_split_and_counted() {
        for (text, parts) in [
            ("gpu:a100", "gpu:a100:1"),
            ("gpu:2080ti", "gpu:2080ti:1"),
            ("gpu:1g.5gb", "gpu:1g.5gb:1"),
            ("gpu:1,licence:1", "gpu:1 licence:1"),
            ("gpu,licence", "gpu:1 licence:1"),
            ("bandwidth:4G", "bandwidth:4294967296"),
            ("bandwidth:lustre:2k", "bandwidth:lustre:2048"),
            ("\"nvidia.com/gpu\": \"2\"", "nvidia.com/gpu:2"),
            ("gpu:all", "gpu=all"),
            ("gpu=0, 1:0,af:00.0,licence:2", "gpu=0 gpu=1:0 gpu=af:00.0 licence:2"),
            ("gpu=0,'1:0',\"licence\":2", "gpu=0 gpu='1:0' licence:2"),
            ("dongle=a,b,seat=c", "dongle=a dongle=b seat=c"),
        ] {
            let found = text.parse::<Request>().unwrap().into_parts();
            assert_eq!(found.iter().map(Request::to_string).collect::<Vec<_>>().join(" "), parts);
        }
    }

    #[test]
    fn a_bad_count_names_its_cause() {
        for (text, cause) in [
            ("gpu:-1", "negative"),
            ("gpu:1.5", "whole number"),
            ("gpu:a100:two", "whole number"),
            ("gpu:1.5k", "whole number"),
            ("nvidia.com/gpu: 500m", "whole number"),
            ("gpu:99999p", "too large"),
            ("gpu:1,", "not a kind"),
            ("gpu:", "whole number"),
            ("gpu:99999999999999999999", "too large"),
            ("gpu::2", "not a request"),
            ("gpu:a:b:2", "not a request"),
            (":2", "not a kind"),
        ] {
            let error = text.parse::<Request>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn a_model_matches_by_whole_words() {
        let model = "NVIDIA A100-SXM4-40GB";
        assert!(model_matches("a100", model) && model_matches("A100_sxm4", model));
        assert!(!model_matches("a10", model) && !model_matches("a100-40gb", model));
    }
}
