//! Devices, owners, requests and targets, as people type them. Every input goes to every parser.

use std::ffi::OsStr;
use std::fmt::{Debug, Display};
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;

use cgdev::Target;
use cgdev::accelerator::{self, Request};
use cgdev_state::limits::{MAJORS, MAX_NAME, MINORS};
use cgdev_state::{Access, Designation, Device, Name, Owner, Selector};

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
        "0::/system.slice/a.scope\r\n",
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
    check_round_trip::<Request>(text);
    check_round_trip::<accelerator::Name>(text);
    let Some(device) = parse::<Device>(text) else { return };
    match device.designation() {
        Designation::Numbers(selector) => {
            check_numbers(text, *selector, device.access());
            check_round_trip::<Device>(text);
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
    // This is how a stored rule is exported, and it must come back as the same rule.
    let exported = format!("{spelled}:rw");
    if exported.len() <= MAX_NAME {
        let again: Device = exported.parse().unwrap();
        let expected = (&Designation::Name(name.clone()), Some(Access::READ | Access::WRITE));
        assert_eq!((again.designation(), again.access()), expected, "from {text:?}");
        if is_inert(&spelled) {
            check_round_trip::<Device>(text);
        }
    }
}

fn check_target(input: &[u8]) {
    let target = Target::parse(OsStr::from_bytes(input)).inspect(|target| assert_inert(target)).map_err(assert_inert);
    // Another byte would mean another cgroup.
    if (input.starts_with(b"/") || input.starts_with(b"0::/")) && !input.ends_with(b"\n") {
        assert!(matches!(&target, Ok(Target::Path(path)) if path.as_os_str().as_bytes() == input), "{target:?}");
    }
    if let Ok(target @ (Target::Pid(_) | Target::Unit(_) | Target::Container(_))) = target
        && is_inert(&String::from_utf8_lossy(input))
    {
        assert_eq!(format!("{:?}", Target::parse(target.to_string()).unwrap()), format!("{target:?}"));
    }
}
