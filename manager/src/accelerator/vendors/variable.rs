//! The variables through which vendors' runtimes are told which devices to use.

use std::collections::BTreeMap;

use crate::accelerator::Accelerator;

/// How a variable lists the granted devices. With none granted it is empty.
///
/// A runtime numbers the devices that it can open from zero, whatever the host calls them.
#[derive(Clone, Copy)]
pub(super) enum Listing {
    /// `0,1` for two devices.
    Ordinals,
    /// As `Ordinals`, where a device counts as many times as this attribute says.
    Units(&'static str),
    /// As `Units`, written as a range: `0-3`.
    UnitRange(&'static str),
    /// This attribute of each device, for variables that are read on the host's side.
    Attribute(&'static str),
}

pub(super) fn environment(variables: &[(&str, Listing)], granted: &[&Accelerator]) -> BTreeMap<String, String> {
    variables.iter().map(|&(name, listing)| (name.to_owned(), listing.of(granted))).collect()
}

impl Listing {
    pub(super) fn of(self, granted: &[&Accelerator]) -> String {
        let units = |key| {
            let count = |device: &&Accelerator| device.attribute(key).and_then(|count| count.parse::<u16>().ok());
            granted.iter().map(|device| usize::from(count(device).unwrap_or(1))).sum::<usize>()
        };
        let ordinals = |count: usize| (0..count).map(|ordinal| ordinal.to_string()).collect::<Vec<_>>().join(",");
        match self {
            Self::Ordinals => ordinals(granted.len()),
            Self::Units(key) => ordinals(units(key)),
            Self::UnitRange(key) => match units(key) {
                count @ 0..=1 => ordinals(count),
                count => format!("0-{}", count - 1),
            },
            Self::Attribute(key) => granted.iter().filter_map(|it| it.attribute(key)).collect::<Vec<_>>().join(","),
        }
    }
}
