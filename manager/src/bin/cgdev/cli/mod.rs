//! The command: it turns arguments into [`cgdev::Manager`] calls, and their results into text, JSON and an exit status.
//!
//! Imports point one way: this file, then `args`, then the subcommands' files, then `context`, `values` and `output`,
//! and last `page`, `table` and `stream`.

mod accelerators;
mod access;
mod accounting;
mod args;
mod changes;
mod check;
mod claims;
mod context;
#[cfg(feature = "daemon")]
mod crun_log;
mod daemon;
mod device_cells;
mod devices;
mod drain;
mod examples;
mod groups;
mod guards;
mod hints;
mod history;
mod inspect;
mod json;
mod labels;
mod maintenance;
mod manual;
mod output;
mod page;
mod policy_flags;
mod request_flags;
mod run;
mod runtimes;
mod setup;
mod short_ids;
mod signals;
mod status;
mod stream;
mod supervise;
mod table;
mod usage;
#[cfg(feature = "daemon")]
mod user;
mod values;
mod watch;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::FromArgMatches;
use clap::parser::ValueSource;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use self::args::{CheckpointCommand, Cli, Command};
use self::context::Context;
use self::labels::Labels;
use self::output::Output;

/// Runs the command that the process's arguments name.
pub(crate) fn main(args: &[OsString]) -> ExitCode {
    let (cli, matches) =
        match Cli::parser(args).try_get_matches_from(args).and_then(|it| Ok((Cli::from_arg_matches(&it)?, it))) {
            Ok(parsed) => parsed,
            Err(error) => return usage::report(error),
        };
    let Cli { globals, command } = cli;
    hints::note_places(&matches);
    let config = globals.config();
    let (out, labels) = (Output::new(globals.json, globals.wide), Labels::new(&config));
    let is_named = |flag| matches.value_source(flag).is_some_and(|source| source != ValueSource::DefaultValue);
    let only_socket_named = is_named("socket") && !is_named("state_dir") && !is_named("bpffs");
    let (dry_run, socket, user_socket) = (globals.dry_run, globals.socket, globals.user_socket);
    let context = Context { config, dry_run, socket, user_socket, opened: None, only_socket_named, out, labels };
    prepare_for(&command);
    dispatch(&context, command)
}

/// Sets the process's limit on open files, and its log.
fn prepare_for(command: &Command) {
    // A command that `run` starts keeps the limit that it was given.
    if !matches!(command, Command::Run(_))
        && let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
    {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
    match command {
        // The daemon has a log of its own.
        #[cfg(feature = "daemon")]
        Command::Daemon(_) => {}
        _ => output::log_warnings(),
    }
}

fn dispatch(context: &Context, command: Command) -> ExitCode {
    #[cfg(feature = "daemon")]
    if let Some(exit) = user::through_daemon(context, &command) {
        return exit;
    }
    let result = match command {
        Command::Set(args) => changes::set(context, args),
        Command::Allow(args) => changes::allow(context, args),
        Command::Deny(args) => changes::deny(context, args),
        Command::Remove(args) => changes::remove(context, args),
        // `run` has exit statuses of its own.
        Command::Run(args) => return run::run(context, args),
        Command::List => inspect::list(context),
        Command::Show(args) => inspect::show(context, &args),
        Command::Check(args) => check::check(context, &args),
        Command::Recover => maintenance::recover(context),
        Command::Verify => maintenance::verify(context),
        Command::Checkpoint(CheckpointCommand::Dump) => maintenance::dump(context),
        Command::Checkpoint(CheckpointCommand::Repair) => maintenance::repair(context),
        Command::Watch(args) => watch::watch(context, &args),
        #[cfg(feature = "daemon")]
        Command::Daemon(args) => daemon::daemon(context, &args),
        Command::Setup(command) => setup::setup(context, &command),
        Command::Doctor => maintenance::doctor(context),
        Command::Completions(args) => manual::completions(context, &args, Cli::described()),
        Command::Man(args) => manual::man(context, &args, Cli::described()),
        Command::Adopt(args) => runtimes::adopt(context, &args),
        Command::Hook(args) => runtimes::hook(context, &args),
        Command::Holders(args) => access::holders(context, &args),
        Command::WhoCan(args) => access::who_can(context, &args),
        Command::Status(args) => status::status(context, &args),
        Command::Usage(args) => accounting::usage(context, &args),
        Command::Devices => devices::devices(context),
        Command::Stats(args) => devices::stats(context, &args),
        Command::Health(args) => devices::health(context, &args),
        Command::Drain(args) => drain::drain(context, &args),
        Command::History(args) => history::history(context, args),
        Command::Firmware(args) => accelerators::firmware(context, &args),
        Command::DemoHost(args) => accelerators::demo_host(context, &args),
        Command::Claim(args) => claims::claim(context, args),
        Command::Reserve(args) => claims::reserve(context, args),
        Command::Claims(args) => claims::claims(context, &args),
        Command::Guard(command) => guards::guard(context, command),
        Command::Release(args) => claims::release(context, &args),
    };
    let exit = result.unwrap_or_else(|error| context.out.fail(&error, None::<&()>));
    ExitCode::from(context.out.finish(exit).map_or(0, |kind| kind as u8))
}
