//! Devices, patterns, owners, requests, times and targets, as people type them. Every input goes to every parser.

use std::ffi::OsStr;
use std::fmt::{Debug, Display};
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;

use cgdev::accelerator::{self, Request};
use cgdev::{Target, TimeLimit};
use cgdev_state::limits::{MAJORS, MAX_NAME, MINORS};
use cgdev_state::{
    Access, Designation, Device, Name, Owner, PathName, Pattern, Selector, Verdict, respell_accelerators,
};

use crate::{assert_inert, is_inert};

/// One of each form.
pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "a",
        "A *:5 m",
        "c 195:0 rw",
        "b 4095 : 1048575:r",
        "/dev/dri/renderD128:rw",
        "/dev/disk/by-path/pci-0000:00:1f.2 r",
        "../null",
        "../null /.",
        "char-nvidia-uvm",
        "Block-loop*:r",
        "nvidia.com/gpu=0000:3b:00.0:wr",
        "gpu = all",
        "gpu:2",
        "nvidia.com/mig-1g.10gb+me:a100 sxm4:18446744073709551615",
        "gpu=0,1:0,af:00.0,licence:2k",
        "gpu=0,'1:0',\"seat\":\"2\"",
        "dongle=a,dongle=b:2",
        "Gres=gres/gpu:a100=2,gpu:(null):1(S:0,1)",
        "--gpus '\"device=0,2\",capabilities=compute'",
        "- driver: nvidia\n  count: all\n  capabilities: [gpu]",
        "NVIDIA_VISIBLE_DEVICES=GPU-1a2b3c4d,0:1",
        "  - \"/dev/ttyUSB0:/dev/zigbee:rw\" # stick",
        "AddDevice=-/dev/dri",
        "DeviceAllow=char-* rw",
        "lxc.cgroup2.devices.deny: c 226:* rwm",
        "lxc.mount.entry = /dev/a\\040b dev/c none ro,bind,optional",
        "dev0: path=/dev/kfd,gid=44,deny-write=1",
        "Name=gpu File=/dev/nvidia[0-3,08-10]",
        "tty{S,USB}[a-c]*{0..3}",
        "container:containerd://3f2a",
        "0::/system.slice/a.scope\r\n",
        "pod:team/train-0",
        "1h 30m",
        "3-12:00:00",
        "pid:1",
        "unit:a@b.service",
        "container:3f2a",
        "\u{1b}[2J\u{202e}",
    ];
    seeds.map(Into::into).into()
}

/// What parses means what was written and prints as it parses, and nothing that is printed steers a terminal.
pub fn check(input: &[u8]) {
    check_target(input);
    let Ok(text) = str::from_utf8(input) else { return };
    check_round_trip::<Owner>(text);
    check_round_trip::<TimeLimit>(text);
    check_accelerators::<Request>(text);
    check_accelerators::<accelerator::Name>(text);
    check_pattern(text);
    let Some(device) = parse::<Device>(text) else { return };
    if text.trim_start().starts_with("lxc.cgroup2.devices.deny:") {
        assert!(device.check_verdict(Verdict::Allow).is_err(), "{text:?} would allow");
    }
    match device.designation() {
        Designation::Numbers(selector) => {
            // Another tool's line around the entry has words of its own.
            if text.chars().all(|c| c.is_whitespace() || c.is_ascii_digit() || "abcrwmABCRWM*:+".contains(c)) {
                check_numbers(text, *selector, device.access());
            }
            check_reads_back(&device.to_string(), device.designation(), device.access());
        }
        Designation::Name(name) => check_name(text, name),
        other => panic!("{other:?} is a form that this does not know"),
    }
}

fn parse<T: FromStr<Err: Display> + Display>(text: &str) -> Option<T> {
    text.parse().inspect(|value| assert_inert(value)).map_err(assert_inert).ok()
}

fn check_round_trip<T: FromStr<Err: Display> + Display + Debug + PartialEq>(text: &str) {
    if let Some(value) = parse::<T>(text) {
        assert_eq!(parse(&value.to_string()), Some(value), "from {text:?}");
    }
}

/// A kind that is called like another tool's key, such as `gres`, prints as that tool's line.
fn check_accelerators<T: FromStr<Err: Display> + Display + Debug + PartialEq>(text: &str) {
    let is_own = |printed: String| respell_accelerators(&printed).is_ok_and(|own| own == printed);
    if parse::<T>(text).is_some_and(|value| is_own(value.to_string())) {
        check_round_trip::<T>(text);
    }
}

/// Reads the entry a second way, as words: no part of it may be dropped, or become a wildcard.
fn check_numbers(text: &str, selector: Selector, access: Option<Access>) {
    let text = text.to_ascii_lowercase();
    let words: Vec<_> = text.split(|c: char| c == ':' || c.is_whitespace()).filter(|word| !word.is_empty()).collect();
    let (device_type, major, minor, letters) = match words[..] {
        [device_type, major, minor, ref letters @ ..] => (device_type, major, minor, letters),
        ["a", ref letters @ ..] => ("a", "*", "*", letters),
        _ => panic!("{text:?} is no entry, and was read as {selector}"),
    };
    let number = |word: &str, limit| (word != "*").then(|| word.parse().ok().filter(|&n: &u32| n < limit).unwrap());
    assert_eq!(selector.device_type().map_or("a".to_owned(), |it| it.to_string()), device_type);
    assert_eq!((selector.major(), selector.minor()), (number(major, MAJORS), number(minor, MINORS)));
    let bit = |letter| Access::from_bits_truncate(1 << "mrw".find(letter).unwrap());
    assert_eq!(Vec::from_iter(access), letters.iter().map(|word| word.chars().map(bit).collect()).collect::<Vec<_>>());
}

fn check_name(text: &str, name: &Name) {
    let spelled = name.to_string();
    assert!(!spelled.contains('\0'));
    if text.trim_start().starts_with('/') {
        assert!(matches!(name, Name::Path(path) if text.trim_start().starts_with(path)), "{text:?} gave {name:?}");
    }
    if let Name::Path(path) = name {
        let PathName { host, place } = PathName::split(path);
        assert!(host.starts_with('/') && place.is_none_or(|place| place.starts_with('/')), "{text:?} gave {name:?}");
    }
    // This is how a stored rule is exported, and it must come back as the same rule. An accelerator is stored only once
    // it has been read as a request. Proxmox's options and comments are no part of any real name.
    let exported = format!("{spelled}:rw");
    let is_plain = !matches!(name, Name::Accelerator(_)) && !spelled.contains(['=', ',', '#']);
    if exported.len() <= MAX_NAME && is_plain {
        check_reads_back(&exported, &Designation::Name(name.clone()), Some(Access::READ | Access::WRITE));
    }
}

fn check_reads_back(text: &str, designation: &Designation, access: Option<Access>) {
    let again: Device = text.parse().unwrap();
    assert_eq!((again.designation(), again.access()), (designation, access), "from {text:?}");
}

/// A name with nothing special in it matches itself and no longer name.
fn check_pattern(text: &str) {
    let Ok(pattern) = Pattern::new(text).map_err(assert_inert) else { return };
    let verdicts = [pattern.matches(text), pattern.matches(&format!("{text}0"))];
    assert!(Pattern::is_in(text) || verdicts == [true, false], "{text:?}");
}

fn check_target(input: &[u8]) {
    let target = Target::parse(OsStr::from_bytes(input)).inspect(|target| assert_inert(target)).map_err(assert_inert);
    // Another byte would mean another cgroup.
    if (input.starts_with(b"/") || input.starts_with(b"0::/")) && !input.ends_with(b"\n") {
        assert!(matches!(&target, Ok(Target::Path(path)) if path.as_os_str().as_bytes() == input), "{target:?}");
    }
    if let Ok(target @ (Target::Pid(_) | Target::Unit(_) | Target::Container(_) | Target::Pod { .. })) = target
        && is_inert(&String::from_utf8_lossy(input))
    {
        assert_eq!(format!("{:?}", Target::parse(target.to_string()).unwrap()), format!("{target:?}"));
    }
}
