//! An agent's own driver and resources, through the public interface alone.

use std::collections::BTreeMap;

use cgdev::accelerator::{Accelerator, Discovery, Driver, DriverError, GenericResources, Health, Host};
use cgdev::{ClaimRequest, ErrorKind, Manager};

use crate::host::{Opens, unconfined};

struct Widgets;

impl Driver for Widgets {
    fn vendor(&self) -> &str {
        "example.com"
    }

    fn class(&self) -> &str {
        "widget"
    }

    fn major_names(&self) -> &[&str] {
        &["widget"]
    }

    fn discover(&self, host: &Host) -> Result<Discovery, DriverError> {
        let mut found = Discovery::default();
        for number in 0..2 {
            let mut widget = Accelerator::new("example.com/widget", format!("serial{number}"));
            widget.nodes.extend(host.node(format!("/dev/widget{number}"))?);
            found.accelerators.push(widget);
        }
        Ok(found)
    }

    fn health(&self, _: &Host, device: &Accelerator) -> Result<Health, DriverError> {
        Ok(if device.id == "serial0" { Health::Unhealthy("it is jammed".to_owned()) } else { Health::Healthy })
    }

    fn environment(&self, granted: &[&Accelerator]) -> BTreeMap<String, String> {
        BTreeMap::from([("WIDGETS".to_owned(), granted.len().to_string())])
    }
}

#[test]
fn a_registered_drivers_devices_are_claimed_fenced_and_checked() {
    let (sandbox, mut host) = demo!(Gpus);
    (0..3).for_each(|minor| host.add_node(&format!("dev/widget{minor}"), "widget", minor).unwrap());
    let mut config = sandbox.config();
    config.drivers = config.drivers.with_driver(Widgets);
    let (manager, (job, probe)) = (Manager::open(config).unwrap(), unconfined(&sandbox, "job"));
    let claim = |request: &str| manager.claim(ClaimRequest::new(&job, [request.parse().unwrap()]));

    assert_eq!(claim("widget:1").unwrap().environment["WIDGETS"], "1");
    assert_eq!([0, 1, 2].map(|number| probe.opens(&host, &format!("dev/widget{number}"))), [false, true, false]);
    assert!(probe.gpus(&host).is_empty());
    let refusal = claim("widget=0").unwrap_err();
    assert!(refusal.kind() == ErrorKind::No && refusal.to_string().contains("jammed"), "{refusal}");
    let stats = manager.stats(&["widget=1".parse().unwrap()]).unwrap();
    assert!(stats[0].unavailable.as_ref().unwrap().contains("does not support stats"));
}

#[test]
fn an_agents_resources_stand_where_the_file_declares_none() {
    let (sandbox, host) = demo!();
    host.write("etc/cgdev/config.toml", "").unwrap();
    let mut config = sandbox.config();
    config.drivers = config.drivers.with_resources(GenericResources::new(&["seat=2"], &BTreeMap::new()).unwrap());
    assert_eq!(Manager::open(config).unwrap().devices().unwrap().kinds["seat"].total, 2);
}
