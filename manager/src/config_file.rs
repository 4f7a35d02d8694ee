//! The host's configuration file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use cgdev_state::read_toml;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::accelerator::GenericResources;
use crate::{Config, Error, Result, Text};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ConfigFile {
    /// Generic resources in SwarmKit's syntax.
    #[serde(alias = "Resources", alias = "RESOURCES")]
    resources: Vec<String>,
    /// The device nodes of named resources.
    #[serde(alias = "Nodes", alias = "NODES")]
    nodes: BTreeMap<String, Vec<PathBuf>>,
    /// The daemon reads its table itself.
    #[serde(rename = "daemon", alias = "Daemon", alias = "DAEMON")]
    _daemon: IgnoredAny,
    #[serde(skip)]
    path: PathBuf,
}

impl ConfigFile {
    /// Reads the file, unless none was named and the usual one does not exist.
    pub(crate) fn read(config: &Config) -> Result<Option<Self>> {
        let path = config.config_file_or_default();
        if config.config_file.is_none() && matches!(path.try_exists(), Ok(false)) {
            return Ok(None);
        }
        Ok(Some(Self { path: path.clone(), ..read_toml(&path)? }))
    }

    pub(crate) fn resources(&self) -> Result<GenericResources> {
        GenericResources::new(&self.resources, &self.nodes)
            .map_err(|error| Error::invalid(format_args!("{}: {error}", Text(self.path.display()))))
    }
}
