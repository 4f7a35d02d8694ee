//! The host's configuration file.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use cgdev_state::read_toml;
use serde::{Deserialize, Deserializer};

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
    /// A build without the daemon takes the same file.
    #[serde(alias = "Daemon", alias = "DAEMON")]
    #[cfg_attr(not(feature = "daemon"), allow(dead_code))]
    pub(crate) daemon: DaemonSettings,
    #[serde(skip)]
    path: PathBuf,
}

/// The `[daemon]` table.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(not(feature = "daemon"), allow(dead_code))]
pub(crate) struct DaemonSettings {
    pub(crate) metrics: Option<SocketAddr>,
    #[serde(deserialize_with = "read_interval")]
    pub(crate) sweep_interval: Duration,
    #[serde(deserialize_with = "read_interval")]
    pub(crate) health_interval: Duration,
}

impl Default for DaemonSettings {
    fn default() -> Self {
        Self { metrics: None, sweep_interval: Duration::from_secs(300), health_interval: Duration::from_secs(15) }
    }
}

/// Reads `30s`, `5m` and the like.
pub(crate) fn interval(text: &str) -> Result<Duration, String> {
    let sensible = Duration::from_millis(100)..=Duration::from_secs(7 * 24 * 3600);
    let interval = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if sensible.contains(&interval) { Ok(interval) } else { Err("an interval is from 100ms to 7d".to_owned()) }
}

fn read_interval<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    interval(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

/// Where the file is, or would be.
pub(crate) fn path(config: &Config) -> PathBuf {
    config.config_file.clone().unwrap_or_else(|| config.sysroot.join("etc/cgdev/config.toml"))
}

impl ConfigFile {
    /// Reads the file, unless none was named and the usual one does not exist.
    pub(crate) fn read(config: &Config) -> Result<Option<Self>> {
        let path = path(config);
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
