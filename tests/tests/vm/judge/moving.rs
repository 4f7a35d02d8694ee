//! What `docs/cgroup-v1.md` says of inheritance and of moving a list, with both hierarchies side by side.

use std::fs;

use cgdev_tests::{Cgroup, Probe, Sandbox, cgdev};
use nix::errno::Errno;

use crate::guest;
use crate::judge::PAGE;
use crate::judge::rule::{Request, Rule};
use crate::judge::v1::V1Cgroup;

const PARENT: usize = 0;
const CHILD: usize = 1;

/// A parent and a child in each hierarchy, with a probe in each child.
struct Families<'a> {
    sandbox: &'a Sandbox,
    v1_child: V1Cgroup,
    v1_parent: V1Cgroup,
    v2: [Cgroup; 2],
    probes: [Probe<'a>; 2],
}

impl<'a> Families<'a> {
    /// The parents allow only `c 60:1 r` by the time that the children are made.
    fn new(sandbox: &'a Sandbox) -> Self {
        let (v1_parent, parent) = (V1Cgroup::new(sandbox), sandbox.cgroup("parent"));
        ["deny a", "allow c 60:1 r"].into_iter().for_each(|rule| v1_parent.write(Rule::parse(rule)).unwrap());
        cgdev!(sandbox, "set", &parent, "--allow", "c 60:1 r").ok();
        let (v1_child, child) = (v1_parent.child(), parent.child("child"));
        let probes = [sandbox.probe(&sandbox.cgroup("unmanaged")), sandbox.probe(&child)];
        v1_child.admit(&probes[0]);
        Self { sandbox, v1_child, v1_parent, v2: [parent, child], probes }
    }

    /// Gives a rule to both. Returns cgroup v1's error and cgdev's exit status.
    fn write(&self, member: usize, rule: &str) -> (Option<Errno>, i32) {
        let rule = Rule::parse(rule);
        let error = [&self.v1_parent, &self.v1_child][member].write(rule).err();
        let status = cgdev!(self.sandbox, rule.verdict(), &self.v2[member], rule.entry()).output().code();
        (error.and_then(|error| error.raw_os_error()).map(Errno::from_raw), status)
    }

    /// The verdicts in the child of cgroup v1, and in that of cgdev.
    fn allow(&self, request: &str) -> [bool; 2] {
        self.probes.each_ref().map(|probe| probe.allows(request))
    }
}

#[test]
fn a_parents_deny_reaches_both_children_and_its_allow_only_that_of_cgdev() {
    let sandbox = guest();
    let families = Families::new(&sandbox);
    assert_eq!((families.allow("c 60:1 r"), families.allow("c 60:2 r")), ([true; 2], [false; 2]));

    assert_eq!(families.write(PARENT, "allow c 60:2 r"), (None, 0));
    assert_eq!(families.allow("c 60:2 r"), [false, true]);

    assert_eq!(families.write(PARENT, "deny c 60:1 r"), (None, 0));
    assert_eq!(families.allow("c 60:1 r"), [false; 2]);
    assert_eq!(families.write(PARENT, "allow c 60:1 r"), (None, 0));
    assert_eq!(families.allow("c 60:1 r"), [false, true]);
}

#[test]
fn an_allow_beyond_the_parent_is_refused_by_v1_and_waits_under_cgdev() {
    let sandbox = guest();
    let families = Families::new(&sandbox);
    assert_eq!(families.write(CHILD, "deny a"), (None, 0));
    assert_eq!(families.write(CHILD, "allow c 60:2 r"), (Some(Errno::EPERM), 1));
    assert_eq!(families.allow("c 60:2 r"), [false; 2]);

    assert_eq!(families.write(PARENT, "allow c 60:2 r"), (None, 0));
    assert_eq!(families.allow("c 60:2 r"), [false, true]);
}

#[test]
fn only_cgdev_changes_the_default_of_a_cgroup_with_children() {
    let sandbox = guest();
    let families = Families::new(&sandbox);
    assert_eq!(families.write(PARENT, "deny a"), (Some(Errno::EINVAL), 0));
    assert_eq!(families.allow("c 60:1 r"), [true, false]);
}

#[test]
fn only_v1_takes_numbers_that_no_device_can_have() {
    let sandbox = guest();
    assert_eq!(Families::new(&sandbox).write(PARENT, "allow c 4096:0 r"), (None, 2));
}

#[test]
fn a_process_under_both_needs_the_leave_of_both_and_check_knows_only_of_one() {
    let sandbox = guest();
    let (old, job) = (V1Cgroup::new(&sandbox), sandbox.cgroup("job"));
    let probe = sandbox.probe(&job);
    old.admit(&probe);
    old.write(Rule::parse("deny c 60:1")).unwrap();
    cgdev!(sandbox, "deny", &job, "c 60:2").ok();
    assert_eq!(probe.verdicts(["c 60:1", "c 60:2", "c 60:3"]), [false, false, true]);
    cgdev!(sandbox, "check", &job, "c 60:1").ok();
    assert_eq!(fs::read_to_string(old.list()).unwrap(), "a *:* rwm\n");
}

#[test]
fn the_pages_commands_copy_a_list_with_the_same_verdicts() {
    let sandbox = guest();
    let (old, job) = (V1Cgroup::new(&sandbox), sandbox.cgroup("job"));
    for rule in ["deny a", "allow c *:* m", "allow c 1:3", "allow b 60:* r", "allow c 61:4 rw", "deny c 61:4 w"] {
        old.write(Rule::parse(rule)).unwrap();
    }
    let script = PAGE.split("```").find_map(|block| block.strip_prefix("bash\n")).unwrap();
    let bash = sandbox.command("bash").env("OLD", old.list().with_file_name("")).env("NEW", &job);
    bash.args(["-ec", script]).ok();

    let (before, after) = (sandbox.probe(&sandbox.cgroup("unmanaged")), sandbox.probe(&job));
    old.admit(&before);
    let calls: Vec<_> = Request::all().iter().map(|request| before.call(&request.to_string())).collect();
    assert_eq!(before.permits(&calls), after.permits(&calls));
    assert_eq!(after.verdicts(["c 61:4 r", "c 61:4 w"]), [true, false]);
}
