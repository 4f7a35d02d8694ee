//! The library's examples assert what they show, and leave nothing behind.

use cgdev_tests::{example, sandbox};

use crate::footprint::pinned;

fn passes(name: &str) {
    let sandbox = sandbox!();
    let shell = sandbox.cgroup("shell");
    sandbox.command(example(name)).inside(&shell).ok().says("opened").says("Operation not permitted");
    assert_eq!((shell.children(), pinned(&sandbox)), (vec![], vec![]));
    assert!(sandbox.manager().list().unwrap().is_empty());
}

#[test]
fn a_container_runtime_grants_and_revokes_a_device() {
    passes("container_runtime");
}

#[test]
fn a_node_agents_isolators_share_one_manager() {
    passes("node_agent");
}

#[test]
fn an_agent_that_was_killed_recovers() {
    passes("agent_recovery");
}
