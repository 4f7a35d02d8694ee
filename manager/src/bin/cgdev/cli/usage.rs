//! What the command prints when its arguments name no subcommand to run.

use std::io::{self, Write};
use std::process::ExitCode;

use cgdev::{ErrorKind, Text};
use clap::error::{ContextKind, ContextValue};

use super::args::Cli;
use super::{output, run};

/// Prints help, the version, or what is wrong with the arguments that [`Cli::parser`] has stopped at.
pub(super) fn report(brief: clap::Error) -> ExitCode {
    let print = |text: clap::Error| {
        let _ = text.print();
        ExitCode::SUCCESS
    };
    if brief.kind() == clap::error::ErrorKind::DisplayVersion {
        return print(brief);
    }
    let parser = Cli::explaining();
    let mut error = parser.clone().try_get_matches().err().unwrap_or(brief);
    if !error.use_stderr() {
        return print(error);
    }
    // clap repeats the argument that it refuses, as it was typed.
    for kind in [ContextKind::InvalidValue, ContextKind::InvalidArg, ContextKind::InvalidSubcommand] {
        let escaped = error.get(kind).map(|typed| (typed.to_string(), Text(typed).to_string()));
        if let Some((_, escaped)) = escaped.filter(|(typed, escaped)| typed != escaped) {
            error.insert(kind, ContextValue::String(escaped));
            // clap's tips repeat the argument too.
            error.remove(ContextKind::Suggested);
        }
    }
    if error.kind() == clap::error::ErrorKind::UnknownArgument
        && let Some(tip) = error.get(ContextKind::InvalidArg).and_then(|flag| instead_of(&flag.to_string()))
    {
        error.remove(ContextKind::SuggestedArg);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    // clap's usage line would list every flag that a variable sets, as if those were required too.
    if error.kind() == clap::error::ErrorKind::MissingRequiredArgument {
        error.remove(ContextKind::Usage);
    }
    let message = error.to_string();
    let _ = io::stderr().write_all(message.as_bytes());

    let lenient = parser.ignore_errors(true).try_get_matches().ok();
    if std::env::args_os().take_while(|arg| arg != "--").any(|arg| arg == "--json")
        || lenient.as_ref().is_some_and(|matches| matches.try_get_one("json").ok().flatten() == Some(&true))
    {
        let message = message.lines().take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
        output::print_usage_json(message.trim_start_matches("error: "));
    }
    let is_run = lenient.is_some_and(|matches| matches.subcommand_name() == Some("run"));
    ExitCode::from(if is_run { run::OWN_FAILURE } else { ErrorKind::BadInput as u8 })
}

/// What to write in place of another tool's flag.
fn instead_of(flag: &str) -> Option<&'static str> {
    Some(match flag.split(['=', ' ']).next()? {
        "--device" | "--device-cgroup-rule" => "give its value to `allow`, or to `--allow` of `set` and `run`",
        "--gpus" | "--gres" | "--generic-resource" | "--gpus-per-node" => {
            "give `gpu:2`, `gpu:a100:2`, `gpu=0,1` or `gpu=all` to `claim`, or to `--claim` of `run`"
        }
        "--privileged" => "for every device, write `--default allow` with `set` or `run`",
        "-/" => "for a device that need not exist, leave the dash out and add `--optional`",
        "-" => "leave out the dash of a YAML list",
        _ => return None,
    })
}
