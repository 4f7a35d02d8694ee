//! `watch`: denials as they happen, and the policy that would have allowed them.

use std::os::fd::AsFd;
use std::time::{Duration, Instant, SystemTime};

use clap::Args;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use serde_json::json;

use super::args::{duration, target};
use super::{Context, Exit};
use crate::cgroup::Located;
use crate::{Error, ErrorKind, Result, Suggestion, Target};

#[derive(Args)]
pub(super) struct WatchArgs {
    /// Show only this cgroup and those below it; a path need not exist yet
    #[arg(value_parser = target())]
    target: Option<Target>,
    /// End by printing the smallest policy file that allows all that was seen; the denials go to standard error
    #[arg(long)]
    suggest: bool,
    /// Stop after this long, rather than at an interrupt
    #[arg(long = "for", value_name = "TIME", value_parser = duration)]
    period: Option<Duration>,
}

pub(super) fn watch(context: &Context, args: &WatchArgs) -> Result<Exit> {
    let manager = context.manager()?;
    let below =
        args.target.as_ref().map(|target| manager.hierarchy().locate(target)).transpose()?.map(
            |located| match located {
                Located::Live(cgroup) => cgroup.path,
                Located::Absent(path) => path,
            },
        );
    let stops: SigSet = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].into_iter().collect();
    let signals = stops
        .thread_block()
        .and_then(|()| SignalFd::with_flags(&stops, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK));
    let signals = signals.map_err(Error::cannot("watch for signals"))?;

    let mut watch = manager.watch()?;
    // What waits from before is not happening now, and belongs in no suggestion.
    while !watch.read().is_empty() {}
    let (start, since, dropped_before) = (Instant::now(), SystemTime::now(), watch.counts()?.dropped);
    context.out.aside("watching what cgdev's filters refuse; other tools' filters report nothing");
    let (mut suggestion, mut unplaced) = (Suggestion::default(), 0);
    loop {
        let left = args.period.map(|period| period.saturating_sub(start.elapsed()));
        let mut sources =
            [PollFd::new(watch.as_fd(), PollFlags::POLLIN), PollFd::new(signals.as_fd(), PollFlags::POLLIN)];
        let _ = poll(&mut sources, left.map_or(PollTimeout::NONE, |left| left.try_into().unwrap_or(PollTimeout::MAX)));
        let stopping = left == Some(Duration::ZERO) || matches!(signals.read_signal(), Ok(Some(_)));
        let until = SystemTime::now();
        for denial in std::iter::repeat_with(|| watch.read()).take_while(|read| !read.is_empty()).flatten() {
            let is_below = |below: &crate::CgroupPath| {
                denial.cgroup.as_ref().is_some_and(|it| it.as_path().starts_with(below.as_path()))
            };
            unplaced += usize::from(below.is_some() && denial.cgroup.is_none());
            if denial.time >= since && below.as_ref().is_none_or(is_below) {
                suggestion.add(denial.node, denial.access, denial.name.as_deref());
                match (context.out.json, args.suggest) {
                    (true, _) => context.out.write(|out| writeln!(out, "{}", json!(denial))),
                    (false, true) => context.out.aside(&denial),
                    (false, false) => context.out.write(|out| writeln!(out, "{denial}")),
                }
            }
            if stopping && denial.time > until {
                break;
            }
        }
        if stopping || context.out.is_closed() {
            break;
        }
    }

    let dropped = watch.counts()?.dropped - dropped_before;
    if dropped > 0 {
        context.out.warn(format_args!("{dropped} more were only counted, because their cgroups flooded"));
    }
    if unplaced > 0 {
        context
            .out
            .warn(format_args!("{unplaced} were left out, because their cgroups were gone before they were read"));
    }
    if args.suggest {
        let file = format!(
            "# What the policy in force already allows was not seen, and is not listed.\n{}",
            suggestion.policy().to_toml()
        );
        match context.out.json {
            true => context.out.write(|out| writeln!(out, "{}", json!({ "suggestion": file }))),
            false => context.out.write(|out| out.write_all(file.as_bytes())),
        }
    }
    Ok((args.suggest && unplaced > 0).then_some(ErrorKind::Unknown))
}
