//! What the command does before it needs any privilege.
//!
//! Cargo builds a package's binary for a test run only if the package has a test here, and the end-to-end tests run it.

#![cfg(feature = "cli")]

use std::process::{Command, Output};

fn cgdev(args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_cgdev")).args(args).env_clear().output().unwrap()
}

#[test]
fn every_command_has_help() {
    let help = String::from_utf8(cgdev(&["--help"]).stdout).unwrap();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|it| *it != "help").collect();
    assert!(commands.contains(&"who-can"), "{help}");
    for command in commands {
        let help = cgdev(&[command, "--help"]);
        assert!(help.status.success() && String::from_utf8_lossy(&help.stdout).contains("Usage:"), "{command}");
    }
}

#[test]
fn an_unknown_flag_is_bad_input_except_to_run() {
    assert_eq!(cgdev(&["list", "--nope"]).status.code(), Some(2));
    assert_eq!(cgdev(&["run", "--default", "maybe", "--", "true"]).status.code(), Some(125));
}
