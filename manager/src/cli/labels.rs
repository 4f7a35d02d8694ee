//! Puts names beside device numbers.

use std::cell::OnceCell;

use super::output::Page;
use crate::names::Resolver;
use crate::{Config, DeviceType, Node, Resolution, Rule, Selector, Text};

pub(super) struct Labels {
    config: Config,
    drivers: OnceCell<Vec<(DeviceType, u32, String)>>,
}

impl Labels {
    pub(super) fn new(config: &Config) -> Self {
        Self { config: config.clone(), drivers: OnceCell::new() }
    }

    /// The path of a device, or else its driver as systemd spells it. It is empty where the host knows neither.
    pub(super) fn of(&self, selector: impl Into<Selector>) -> String {
        let selector = selector.into();
        let label = selector.node().and_then(|node| self.path(node)).or_else(|| self.driver(selector));
        Text(label.unwrap_or_default()).to_string()
    }

    fn path(&self, node: Node) -> Option<String> {
        let uevent = format!("sys/dev/{}/{}:{}/uevent", node.device_type().word(), node.major(), node.minor());
        let named = std::fs::read_to_string(self.config.sysroot.join(uevent)).ok();
        let named = named.and_then(|uevent| {
            Some(format!("/dev/{}", uevent.lines().find_map(|line| line.strip_prefix("DEVNAME="))?))
        });
        // NVIDIA's nodes are not in sysfs, and are named after their driver and minor.
        named.or_else(|| {
            let resolver = Resolver::new(&self.config);
            let drivers =
                self.drivers().iter().filter(|driver| (driver.0, driver.1) == (node.device_type(), node.major()));
            let mut guesses =
                drivers.flat_map(|(.., name)| [format!("/dev/{name}"), format!("/dev/{name}{}", node.minor())]);
            guesses.find(|path| resolver.node(path.as_ref()).is_ok_and(|found| found.0 == node))
        })
    }

    fn driver(&self, selector: Selector) -> Option<String> {
        let wanted = (selector.device_type()?, selector.major()?);
        self.drivers()
            .iter()
            .find(|driver| (driver.0, driver.1) == wanted)
            .map(|driver| format!("{}-{}", wanted.0.word(), driver.2))
    }

    fn drivers(&self) -> &[(DeviceType, u32, String)] {
        self.drivers.get_or_init(|| Resolver::new(&self.config).drivers().map(<[_]>::to_vec).unwrap_or_default())
    }

    /// Writes a rule as table rows, one for each set of numbers: the cells `lead`, verdict, numbers, access and name.
    pub(super) fn rule(&self, page: &mut Page, lead: &str, rule: &Rule) {
        let standing = match rule.resolution() {
            Resolution::Pending => " (pending)",
            Resolution::Lost => " (no longer resolves)",
            _ => "",
        };
        let (mut parts, verdict) = (rule.selectors(), rule.verdict());
        let first = parts.next();
        let name = rule.name().map(|name| format!("{}{standing}", Text(name))).or(first.map(|part| self.of(part.0)));
        let (numbers, access) = first.map_or(("-".to_owned(), rule.access()), |part| (part.0.to_string(), part.1));
        page.line(format_args!("{lead}{verdict}\t{numbers}\t{access}\t{}", name.unwrap_or_default()));
        let blank = "\t".repeat(lead.matches('\t').count() + 1);
        parts.for_each(|(selector, access)| {
            page.line(format_args!("{blank}{selector}\t{access}\t{}", self.of(selector)))
        });
    }
}
