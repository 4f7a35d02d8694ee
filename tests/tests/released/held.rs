//! The files in `held/`, and the one way in which a test may write them.
//!
//! A fact is a line that stands by itself, so a new line is an addition and a missing one is a break. With
//! `ACCEPT_ADDITIONS=1` new lines are written to the file. Nothing but an edit by hand takes a line out.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

const ACCEPT: &str = "ACCEPT_ADDITIONS";

pub type Facts = BTreeSet<String>;

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/held").join(name).with_extension("txt")
}

fn is_accepting() -> bool {
    std::env::var_os(ACCEPT).is_some_and(|value| value == "1")
}

/// The text of a file, which is empty until its first facts are accepted.
pub fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap_or_default()
}

/// Fails unless the facts are just those of the file.
#[track_caller]
pub fn hold(name: &str, found: &Facts) {
    let mut held: Facts = read(name).lines().map(str::to_owned).collect();
    if is_accepting() && !found.is_subset(&held) {
        held.extend(found.iter().cloned());
        fs::write(path(name), listed("", &held)).unwrap();
    }
    if let Some(complaint) = complaint(&held, found) {
        panic!("{} differs from what this version has\n{complaint}", path(name).display());
    }
}

/// Fails unless the file has just this text. Unlike a fact, wording may be accepted whatever changed in it.
#[track_caller]
pub fn hold_wording(name: &str, found: &str) {
    let held = read(name);
    if held != found && is_accepting() {
        return fs::write(path(name), found).unwrap();
    }
    let [old, new] = [&held, found].map(|text| text.lines().map(str::to_owned).collect::<Facts>());
    let difference = listed("- ", old.difference(&new)) + &listed("+ ", new.difference(&old));
    assert!(held == found, "{} differs; accept the wording with {ACCEPT}=1:\n{difference}", path(name).display());
}

fn complaint(held: &Facts, found: &Facts) -> Option<String> {
    let parts = [
        ("These were released, and must stay:".to_owned(), listed("- ", held.difference(found))),
        (
            format!("These are new. To promise them for good, run with {ACCEPT}=1:"),
            listed("+ ", found.difference(held)),
        ),
    ];
    let parts = parts.into_iter().filter(|(_, lines)| !lines.is_empty());
    parts.map(|(heading, lines)| format!("{heading}\n{lines}")).reduce(|all, next| all + &next)
}

fn listed<'a>(sign: &str, lines: impl IntoIterator<Item = &'a String>) -> String {
    lines.into_iter().map(|line| format!("{sign}{line}\n")).collect()
}

#[test]
fn a_changed_fact_shows_as_a_break_and_an_addition() {
    let [held, found] = [["a: u32", "b"], ["a: u64", "b"]].map(|facts| Facts::from(facts.map(String::from)));
    assert_eq!(complaint(&held, &held), None);
    let complaint = complaint(&held, &found).unwrap();
    assert!(complaint.contains("must stay:\n- a: u32\n") && complaint.ends_with("=1:\n+ a: u64\n"), "{complaint}");
}
