//! A demo host with one of its files replaced: in sysfs, in `/proc`, or a CDI spec.
//!
//! An input is a byte that chooses the host, one that chooses the file, and its contents. Making the host's nodes needs root.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use cgdev::accelerator::{Accelerator, Name, Source};
use cgdev::{Config, Devices, Manager};
use cgdev_demo::{DemoError, DemoHost};
use cgdev_state::Node;
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::assert_inert;

const YAML_SPEC: &str = "\
cdiVersion: 0.6.0
kind: nvidia.com/gpu
containerEdits: {env: [FROM=cdi], deviceNodes: [{path: /dev/nvidiactl}]}
devices:
- name: first
  containerEdits:
    deviceNodes: [{path: /dev/gpu, hostPath: /dev/nvidia2, permissions: rw}]
- name: '1:0'
  containerEdits:
    deviceNodes: [{path: /dev/nvidia3}, {path: /dev/nvidia-caps/nvidia-cap471}, {path: /dev/nvidia-caps/nvidia-cap472}]
";

const JSON_SPEC: &str = r#"{"cdiVersion": "1.1.0", "kind": "acme.com/widget", "devices": [
{"name": "0", "containerEdits": {"deviceNodes": [{"path": "/dev/w0", "type": "b", "major": 61, "minor": 1}]}},
{"name": "all", "containerEdits": {"deviceNodes": [{"path": "/dev/nvidia2"}, {"path": "/dev/kfd"}], "mounts": []}}]}"#;

/// Files that the demo host lacks, or that are too long for a fuzzer. A blank capability makes the table be read.
const NVIDIA_FILES: [(&str, &str); 5] = [
    ("etc/cdi/nvidia.yaml", YAML_SPEC),
    ("var/run/cdi/acme.json", JSON_SPEC),
    ("dev/kmsg", "4,1,1000,-;NVRM: Xid (PCI:0000:0f:00 GPU-I:07): 94, pid=7, contained\n"),
    ("proc/driver/nvidia-caps/mig-minors", "config 1\nmonitor 2\ngpu3/gi7/access 471\ngpu3/gi7/ci0/access 472\n"),
    ("proc/driver/nvidia/capabilities/gpu3/mig/gi7/access", ""),
];

type Fill = fn(&mut DemoHost) -> Result<(), DemoError>;

/// Between them they have every family. One host with all would make each look several times as slow.
const HOSTS: [Fill; 3] = [
    |host| {
        host.add_nvidia_gpus(2)?;
        host.add_mig_slices(1, 2)?;
        host.add_amd_gpu(0, 1)?;
        NVIDIA_FILES.iter().try_for_each(|(path, contents)| host.write(path, contents))
    },
    |host| host.add_amd_gpu(0, 2),
    |host| {
        host.add_other_families()?;
        // Without it, reading the power takes two readings of the energy and a sleep.
        host.write("sys/devices/pci0000:00/0000:29:00.0/hwmon/hwmon4/power1_input", "90000000\n")
    },
];

thread_local! {
    static BENCHES: [Bench; 3] = HOSTS.map(Bench::new);
}

struct Bench {
    _dir: TempDir,
    manager: Manager,
    files: Vec<(PathBuf, Vec<u8>)>,
    /// What the drivers find while no file is replaced.
    intact: Vec<Accelerator>,
}

impl Bench {
    fn new(fill: Fill) -> Self {
        let dir = crate::scratch();
        let mut host = DemoHost::empty(dir.path().join("host")).unwrap();
        fill(&mut host).unwrap();
        let files = WalkDir::new(host.root()).sort_by_file_name().into_iter().map(Result::unwrap);
        let files = files.filter(|entry| entry.file_type().is_file());
        let files = files.map(|entry| (entry.path().to_owned(), fs::read(entry.path()).unwrap())).collect();

        // Only questions are asked, so neither directory is ever made.
        let mut config = Config::default();
        (config.state_dir, config.bpffs) = (dir.path().join("state"), Some(dir.path().join("pins")));
        config.sysroot = host.root().to_owned();
        let manager = Manager::open(config).unwrap();
        let seen = manager.devices().unwrap();
        assert!(seen.gaps.is_empty() && seen.unusable.is_empty(), "{:?} {:?}", seen.gaps, seen.unusable);
        Self { _dir: dir, manager, files, intact: found_by_drivers(&seen) }
    }
}

/// Each file as the demo host has it.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    BENCHES.with(|benches| {
        for (bench, host) in benches.iter().zip(0..) {
            seeds.extend(
                bench.files.iter().zip(0..).map(|((_, contents), file)| [&[host, file][..], contents].concat()),
            );
        }
    });
    seeds
}

/// One bad file spoils no more than it describes, and every name that is listed means one device.
pub fn check(input: &[u8]) {
    let [host, file, ref contents @ ..] = *input else { return };
    BENCHES.with(|benches| {
        let Bench { manager, files, intact, .. } = &benches[usize::from(host) % benches.len()];
        let (path, original) = &files[usize::from(file) % files.len()];
        let is_below = |dir: &str| path.strip_prefix(&manager.config().sysroot).unwrap().starts_with(dir);
        fs::write(path, contents).unwrap();
        let (seen, stats) = (manager.devices(), is_below("sys").then(|| manager.stats(&[])));
        fs::write(path, original).unwrap();

        // Without the drivers' majors no fence can be made, so nothing is listed.
        if is_below("proc/devices") && seen.is_err() {
            return;
        }
        let seen = seen.unwrap();
        check_names(&seen);
        let found = found_by_drivers(&seen);
        if is_below("etc") || is_below("var") || is_below("dev") {
            assert_eq!(found, *intact, "{path:?} changed what the drivers found");
            check_overlaps(&seen);
        } else if is_below("proc/driver") {
            let others = |all: &[Accelerator]| -> Vec<_> {
                all.iter().filter(|it| !it.kind.starts_with("nvidia.com/")).cloned().collect()
            };
            assert_eq!(others(&found), others(intact), "{path:?} changed another vendor's devices");
            let is_excluded = String::from_utf8_lossy(contents).to_lowercase().contains("yes");
            // The driver files a card's slices under its minor, so with another minor it has none.
            let (now, before) = (cards(&found), cards(intact));
            let is_explained = is_excluded || !seen.gaps.is_empty() || (now.len() == before.len() && now != before);
            assert!(found.len() == intact.len() || is_explained, "{path:?} hid a device, and no gap says so");
        } else if is_below("sys") {
            let kinds = |all: &[Accelerator]| all.iter().map(|it| it.kind.clone()).collect::<BTreeSet<_>>();
            let lost = &kinds(intact) - &kinds(&found);
            assert!(lost.len() <= 1 || !seen.gaps.is_empty(), "{path:?} hid {lost:?}, and no gap says so");
        }
        // JSON has null for a reading that is not finite.
        for device in stats.into_iter().flat_map(Result::unwrap) {
            let readings = serde_json::to_value(&device.stats).unwrap();
            assert!(readings.as_object().unwrap().values().all(|it| it.is_number()), "{path:?} gave {readings}");
        }
    });
}

/// The nodes of each device that is no slice of another.
fn cards(all: &[Accelerator]) -> Vec<Vec<Node>> {
    let whole = all.iter().filter(|device| device.parent.is_none());
    whole.map(|device| device.nodes.iter().map(|it| it.node).collect()).collect()
}

/// Without their aliases, which a CDI spec may add to.
fn found_by_drivers(seen: &Devices) -> Vec<Accelerator> {
    let all = seen.devices.iter().map(|state| state.accelerator.clone());
    let mut found: Vec<_> = all.filter(|device| device.source == Source::Driver).collect();
    found.iter_mut().for_each(|device| device.aliases.clear());
    found
}

/// Claims and rules are stored by name, so a name must parse, and mean no other device.
fn check_names(seen: &Devices) {
    let mut names = BTreeSet::new();
    for state in &seen.devices {
        let name = state.accelerator.name();
        assert_eq!(name.to_string().parse::<Name>().ok().as_ref(), Some(&name));
        assert!(names.insert(name.clone()), "{name} is listed twice");
        assert_inert(&state.condition.health);
    }
    seen.gaps.iter().for_each(assert_inert);
}

/// A declared device that grants a driver's node must be tied to that hardware, or both could be claimed at once.
fn check_overlaps(seen: &Devices) {
    let all = || seen.devices.iter().map(|state| &state.accelerator);
    for declared in all().filter(|device| device.source != Source::Driver) {
        for found in all().filter(|device| device.source == Source::Driver) {
            let reaches = found.nodes.iter().any(|own| declared.granted_nodes().any(|it| it.node == own.node));
            let name = found.name();
            let is_tied =
                |same: &Name| *same == name || all().any(|it| it.name() == *same && it.parent == Some(name.clone()));
            assert!(!reaches || declared.same_as.iter().any(is_tied), "{} reaches {name} unnoticed", declared.name());
        }
    }
}
