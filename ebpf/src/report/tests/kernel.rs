//! The reporter on the running kernel.

use std::os::fd::AsFd;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use cgdev_state::{Access, DeviceType, Node};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::rig::{MAJOR, Rig, drain};
use crate::report::abi::{FIRSTS_PER_WINDOW, REPEATS_PER_WINDOW, RING_BYTES, Record, WINDOW_NS};
use crate::report::{PROGRAMS, Reader, ReportError, Reporter, kernel_names_processes};

const DENY: usize = 0;
const AUDIT: usize = 1;

fn is_readable(reader: &Reader) -> bool {
    poll(&mut [PollFd::new(reader.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO).unwrap() == 1
}

fn wait_for_the_next_window() {
    thread::sleep(Duration::from_nanos(WINDOW_NS));
}

#[test]
fn a_denial_is_refused_and_described() {
    let Some(rig) = Rig::new() else { return };
    rig.make_nodes(8);
    let (mut reporter, mut reader) = (rig.install(), rig.reader());
    let cgroup = rig.cgroup("job", &mut reporter, DENY);
    assert!(!is_readable(&reader));
    let before = SystemTime::now() - Duration::from_millis(100);

    let (pid, errors) = cgroup.run(r"printf 'a\377' >/proc/$$/comm; true <>7; mknod disk b 60 1048575");

    assert_eq!(errors.matches("Operation not permitted").count(), 2, "{errors}");
    assert!(is_readable(&reader));
    let [open, mknod] = &drain(&mut reader)[..] else { panic!("expected two events") };
    assert_eq!(
        (open.node, open.access),
        (Node::new(DeviceType::Char, MAJOR, 7).unwrap(), Access::READ | Access::WRITE)
    );
    assert_eq!((mknod.node, mknod.access), (Node::new(DeviceType::Block, MAJOR, 1_048_575).unwrap(), Access::MKNOD));
    assert_eq!((open.cgroup_id, open.audited), (cgroup.id, false));
    assert!((before..=SystemTime::now()).contains(&open.time));
    if kernel_names_processes().unwrap() {
        assert_eq!(open.comm.as_deref(), Some(&b"a\xff"[..]));
        let in_initial_pid_namespace = fs::read_link("/proc/self/ns/pid").unwrap().ends_with("pid:[4026531836]");
        assert!(open.pid == Some(pid) || !in_initial_pid_namespace);
    }
}

#[test]
fn an_audited_request_passes_and_needs_no_pid_helper() {
    let Some(rig) = Rig::new() else { return };
    rig.make_nodes(1);
    let mut reporter = Reporter::install_with(&rig.path("maps"), false).unwrap();
    let cgroup = rig.cgroup("job", &mut reporter, AUDIT);

    let (_, errors) = cgroup.run("true <0");

    assert!(errors.contains("No such device"), "{errors}");
    let [event] = &drain(&mut rig.reader())[..] else { panic!("expected one event") };
    assert_eq!((event.audited, event.pid, &event.comm), (true, None, &None));
}

#[test]
fn installing_again_replaces_both_slots_and_keeps_what_is_unread() {
    let Some(rig) = Rig::new() else { return };
    rig.make_nodes(2);
    let mut old = rig.install();
    let cgroup = rig.cgroup("job", &mut old, DENY);
    cgroup.run("true <0");
    assert_eq!(drain(&mut rig.reader()).len(), 1);
    cgroup.run("true <1");
    drop(old);

    let new = rig.install();

    let ids = PROGRAMS.map(|name| new.object.program(name).unwrap().info().unwrap().id());
    assert_eq!(new.counts().unwrap().submitted, 2);
    let mut reader = new.into_reader(&rig.path("lock")).unwrap();
    assert_eq!([rig.in_slot(0), rig.in_slot(1)], ids);
    assert_eq!(Vec::from_iter(drain(&mut reader).iter().map(|event| event.node.minor())), [1]);
}

#[test]
fn a_second_reader_is_refused() {
    let Some(rig) = Rig::new() else { return };
    let _first = rig.reader();
    assert!(matches!(rig.install().into_reader(&rig.path("lock")), Err(ReportError::AlreadyBeingRead(_))));
}

#[test]
fn a_flood_is_counted_exactly_and_hides_no_other_cgroup_or_device() {
    const SHELLS: u64 = 4;
    const OPENS: u64 = 5_000;
    let Some(rig) = Rig::new() else { return };
    rig.make_nodes(2);
    let mut reporter = rig.install();
    let [noisy, quiet] = ["noisy", "quiet"].map(|name| rig.cgroup(name, &mut reporter, DENY));

    thread::scope(|threads| {
        for _ in 0..SHELLS {
            threads.spawn(|| assert_eq!(noisy.open_repeatedly("0", OPENS), OPENS));
        }
    });
    noisy.run("true <1");
    quiet.run("true <0");

    let (events, counts) = (drain(&mut rig.reader()), reporter.counts().unwrap());
    assert_eq!(counts.submitted + counts.dropped, SHELLS * OPENS + 2);
    assert_eq!(counts.submitted, events.len() as u64);
    assert!(counts.submitted <= REPEATS_PER_WINDOW + 2 * SHELLS + 2, "{counts:?}");
    assert_eq!(Vec::from_iter(counts.dropped_by_cgroup), [(noisy.id, counts.dropped)]);
    let last = events.iter().rev().take(2).map(|event| (event.cgroup_id, event.node.minor()));
    assert_eq!(Vec::from_iter(last), [(quiet.id, 0), (noisy.id, 1)]);
}

#[test]
fn an_allowance_is_renewed_only_once_its_events_are_read() {
    let Some(rig) = Rig::new() else { return };
    let devices = FIRSTS_PER_WINDOW + 10;
    rig.make_nodes(devices);
    let (mut reporter, mut reader) = (rig.install(), rig.reader());
    let cgroup = rig.cgroup("job", &mut reporter, DENY);
    let open_the_last = format!("true <{}", devices - 1);

    cgroup.open_repeatedly("$i", devices);
    wait_for_the_next_window();
    cgroup.run(&open_the_last);
    assert_eq!(drain(&mut reader).len() as u64, FIRSTS_PER_WINDOW);

    cgroup.run(&open_the_last);
    assert_eq!(drain(&mut reader).len(), 1);
}

#[test]
fn a_full_ring_still_refuses_and_counts() {
    // The kernel puts an 8-byte header before each record.
    let capacity = u64::from(RING_BYTES) / (size_of::<Record>() as u64 + 8);
    let cgroups = capacity / FIRSTS_PER_WINDOW + 1;
    let Some(rig) = Rig::new() else { return };
    rig.make_nodes(FIRSTS_PER_WINDOW);
    let mut reporter = rig.install();

    for index in 0..cgroups {
        let cgroup = rig.cgroup(&index.to_string(), &mut reporter, DENY);
        assert_eq!(cgroup.open_repeatedly("$i", FIRSTS_PER_WINDOW), FIRSTS_PER_WINDOW);
    }

    let counts = reporter.counts().unwrap();
    assert!(counts.dropped > 0);
    assert_eq!(counts.submitted + counts.dropped, cgroups * FIRSTS_PER_WINDOW);
    assert_eq!(drain(&mut rig.reader()).len() as u64, counts.submitted);
}

#[test]
fn the_diagnostics_of_the_reporter_reach_tracing() {
    let Some(rig) = Rig::new() else { return };
    rig.make_nodes(1);
    let mut reporter = rig.install();
    let cgroup = rig.cgroup("job", &mut reporter, DENY);
    cgroup.open_repeatedly("0", 2 * REPEATS_PER_WINDOW);
    let log = tracing_subscriber::fmt().with_writer(fs::File::create(rig.path("log")).unwrap()).finish();

    tracing::subscriber::with_default(log, || drain(&mut rig.reader()));

    let log = fs::read_to_string(rig.path("log")).unwrap();
    assert_eq!(log.matches(&format!("cgroup {} is over its allowance", cgroup.id)).count(), 1, "{log}");
}
