//! Resources that the configuration declares, in SwarmKit's syntax.

use std::collections::BTreeMap;
use std::path::PathBuf;

use cgdev_state::Text;
use serde::Deserialize;

use super::name::parse_kind;
use super::{Accelerator, DriverError, Inventory, Name, NameError, Source, overlap};

/// Counted resources and named sets, which are claimed like any accelerator.
///
/// ```toml
/// resources = ["licence=4", "dongle=a,dongle=b"]
///
/// [nodes]
/// "dongle=a" = ["/dev/ttyUSB0"]
/// ```
///
/// A name whose id is a discovered device's, as in `NVIDIA-GPU=GPU-1a2b…`, is another name for that device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Declared")]
pub struct GenericResources {
    counted: BTreeMap<String, u64>,
    named: Vec<(Name, Vec<PathBuf>)>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Declared {
    resources: Vec<String>,
    nodes: BTreeMap<String, Vec<PathBuf>>,
}

/// What is wrong with a declaration of generic resources.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ResourceError {
    /// A term is not `KIND=VALUE`.
    #[error("`{}` is not a resource: write KIND=COUNT or KIND=NAME, such as licence=4", Text(.0))]
    Term(String),
    /// A kind, a name or a count is malformed.
    #[error(transparent)]
    Name(#[from] NameError),
    /// A kind has a number and some other value.
    #[error("`{}` has a number among several values: give one count, or names that are not numbers", Text(.0))]
    Mixed(String),
    /// A name is declared twice.
    #[error("{0} is declared twice")]
    Repeated(Name),
    /// A resource is called `all`.
    #[error("{0} cannot be declared: `all` stands for every name of a kind")]
    Reserved(Name),
    /// Nodes are given for something that is not a declared name.
    #[error("nodes are given for {0}, which is not a name in `resources`")]
    Undeclared(Name),
    /// A node's path is relative.
    #[error("the node `{}` needs an absolute path", Text(.0.display()))]
    RelativePath(PathBuf),
}

impl TryFrom<Declared> for GenericResources {
    type Error = ResourceError;

    fn try_from(declared: Declared) -> Result<Self, ResourceError> {
        Self::new(&declared.resources, &declared.nodes)
    }
}

impl GenericResources {
    /// Reads lines such as `licence=4` and `dongle=a,dongle=b`, and the device nodes of names such as `dongle=a`.
    pub fn new(lines: &[impl AsRef<str>], nodes: &BTreeMap<String, Vec<PathBuf>>) -> Result<Self, ResourceError> {
        let mut resources = Self::default();
        let terms = lines.iter().flat_map(|line| line.as_ref().split([',', '\n'])).map(str::trim);
        for term in terms.filter(|term| !term.is_empty()) {
            resources.declare(term)?;
        }
        for (name, paths) in nodes {
            let name: Name = name.parse()?;
            if let Some(relative) = paths.iter().find(|path| path.is_relative()) {
                return Err(ResourceError::RelativePath(relative.clone()));
            }
            let declared = resources.named.iter_mut().find(|(declared, _)| declared.matches(&name));
            declared.ok_or(ResourceError::Undeclared(name))?.1.extend_from_slice(paths);
        }
        Ok(resources)
    }

    fn declare(&mut self, term: &str) -> Result<(), ResourceError> {
        let parts = term.split_once('=').filter(|(_, value)| !value.contains('='));
        let (kind, value) = parts.ok_or_else(|| ResourceError::Term(term.to_owned()))?;
        let (kind, value) = (parse_kind(kind)?, value.trim());
        // A kind keeps the case of its first mention.
        let set = self.named.iter().map(|(name, _)| name.kind()).find(|set| set.eq_ignore_ascii_case(&kind));
        let digits = value.strip_prefix(['-', '+']).unwrap_or(value);
        let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        if (is_number && set.is_some()) || self.counted.keys().any(|counted| counted.eq_ignore_ascii_case(&kind)) {
            return Err(ResourceError::Mixed(kind));
        }
        if is_number {
            let refusal = if value.starts_with('-') { NameError::NegativeCount } else { NameError::HugeCount };
            self.counted.insert(kind, value.parse().map_err(|_| refusal(term.to_owned()))?);
            return Ok(());
        }
        let name = Name::new(set.unwrap_or(&kind), value)?;
        if name.is_all() {
            return Err(ResourceError::Reserved(name));
        }
        if self.named.iter().any(|(declared, _)| declared.matches(&name)) {
            return Err(ResourceError::Repeated(name));
        }
        self.named.push((name, Vec::new()));
        Ok(())
    }

    pub(super) fn add_to(&self, inventory: &mut Inventory) {
        inventory.counted.clone_from(&self.counted);
        for (name, paths) in &self.named {
            if inventory.get(name).is_some() {
                continue;
            }
            match describe(inventory, name, paths) {
                Ok(device) => inventory.accelerators.push(device),
                Err(error @ DriverError::Read { .. }) => inventory.add_gap(vec![name.kind().to_owned()], &error),
                Err(error) => inventory.unusable.push((name.clone(), error.to_string())),
            }
        }
    }
}

fn describe(inventory: &Inventory, name: &Name, paths: &[PathBuf]) -> Result<Accelerator, DriverError> {
    let mut device = Accelerator { source: Source::Generic, ..Accelerator::new(name.kind(), name.id()) };
    for path in paths {
        let missing = || DriverError::malformed(&inventory.host.path(path), "no such device node");
        device.nodes.push(inventory.host.node(path)?.ok_or_else(missing)?);
    }
    let found = inventory.accelerators.iter().filter(|found| found.driver.is_some());
    let has_id = |found: &&Accelerator| {
        let mut ids = found.aliases.iter().chain([&found.id]);
        ids.any(|id| id.eq_ignore_ascii_case(name.id()))
    };
    device.nodes.extend(found.filter(has_id).flat_map(Accelerator::granted_nodes).cloned());
    overlap::reconcile(&mut device, &[], &inventory.accelerators);
    Ok(device)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<GenericResources, String> {
        toml::from_str(text).map_err(|error| error.to_string())
    }

    #[test]
    fn spacing_case_and_blank_terms_read_as_the_clean_form() {
        let clean = parse("resources = ['licence=4', 'dongle=a,dongle=b']\n[nodes]\n'dongle=a' = ['/dev/x']");
        let saved =
            parse("resources = [' licence = 4,', '', 'dongle=a, DONGLE=b']\r\n[nodes]\r\n'Dongle = A' = ['/dev/x']");
        assert_eq!(saved.unwrap(), clean.unwrap());
    }

    #[test]
    fn mistakes_name_their_cause() {
        for (text, cause) in [
            ("resources = ['licence=-1']", "negative"),
            ("resources = ['licence=99999999999999999999']", "too large"),
            ("resources = ['licence']", "not a resource"),
            ("resources = ['a=b=c']", "not a resource"),
            ("resources = ['gpu=0,gpu=1']", "among several"),
            ("resources = ['gpu=a', 'gpu=1']", "among several"),
            ("resources = ['gpu=a,gpu=A']", "twice"),
            ("resources = ['gpu=all']", "every name"),
            ("nodes = { 'gpu=a' = ['/dev/x'] }", "not a name in"),
            ("resources = ['gpu=a']\nnodes = { 'gpu=a' = ['x'] }", "absolute"),
            ("resource = []", "unknown field"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
