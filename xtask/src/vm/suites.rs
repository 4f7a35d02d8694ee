//! Chooses tests, puts what they need in the payload, and writes the jobs that run them.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

use super::cargo::{self, Artifact};
use super::image::Kernel;
use super::payload::{BIN_DIR, Payload, WORK_DIR};
use super::surroundings;

/// How the names start of the host's tests that a plain run includes. They lean most on the kernel's version.
const KERNEL_DEPENDENT: &[&str] = &[
    // The verifier, ring buffers and tail calls.
    "cgdev_ebpf::report::tests::kernel::a_denial_is_refused",
    "cgdev_ebpf::report::tests::kernel::an_audited_request",
    "core::policy::a_wildcard_can_have_a_hole",
    "core::policy::a_request_passes",
    "core::policy::equal_tables",
    // The helpers that a guard calls.
    "core::guard_program::",
    // Attach modes, dead links, file handles and namespaces.
    "core::ancestors::",
    "core::recovery::a_lost_pin",
    "core::recovery::a_removed_cgroup",
    "core::recovery::a_cgroup_",
    "core::host::in_a_user_namespace",
    "core::host::doctor_",
    "core::run::a_child_that_outlives",
    // Reading bytecode back, and /proc.
    "runtimes::foreign::show_lists",
    "runtimes::foreign::an_unreadable_filter",
    "runtimes::nodes::a_node_goes_with_its_rule",
    "runtimes::revoke::kill_ends_the_holders",
];

/// The unit tests that ask the kernel.
const UNIT_TESTS: [&str; 2] = ["cgdev_ebpf::report::", "cgdev::runtime::"];

/// The end-to-end tests that only read the repository, or need a compiler, the agent or an older release.
const HOST_ONLY: [&str; 8] = [
    "kubernetes::",
    "layers::",
    "old_release::",
    "manual::text::",
    "released::chart::",
    "released::json::spellings::",
    "released::library::",
    "released::metrics::",
];

/// The tests that emulation is too slow for.
const NEED_SPEED: [&str; 7] = [
    // Each makes hundreds of calls, which take many minutes.
    "server::floods::large_answers",
    "server::floods::waiters_and_claims",
    // Their requests of megabytes outlast the daemon's timeouts.
    "daemon::memory::",
    // A free lock has to be taken within 10 ms, or that counts as a long wait.
    "accelerators::stale_lookups::a_deny_an_allow_a_set_and_a_claim",
    "accelerators::stale_lookups::a_persistent_policy",
    "accelerators::stale_lookups::a_repeated_discovery",
    "accelerators::stale_lookups::recovery_does_not_undo_a_newer_deny_that",
];

/// The page that shows which process was refused, which Linux 5.10 cannot tell.
const NEEDS_PROCESS_NAMES: &str = "manual::commands::denials_are_watched_as_shown";

/// Two guests run side by side. The first has the host's suites and these, and the second has the rest.
///
/// `guard` closes every GPU until after the reboot, and Slurm refuses a host on which `judge` has mounted cgroup v1. So
/// `slurm` has to stay apart from both. Otherwise this list only evens out the two guests' times.
const IN_THE_FIRST_GUEST: &[&str] = &["adopt", "agreement::", "claim::", "daemon::", "guard::", "hook::", "judge::"];

/// Each open of a node with no driver would start `modprobe` twice, which under emulation is most of a test's time.
const PRELUDE: &str = "modprobe --all loop overlay && echo >/proc/sys/kernel/modprobe || exit";

/// Which tests to run. A test's name starts with its suite's, as in `core::policy::`.
pub struct Choice<'a> {
    /// Whether to choose among all tests that ask the kernel.
    pub all: bool,
    /// Whether to include the guest's ignored tests with `long` in their names.
    pub long: bool,
    /// Parts of the names to run. With none, every name matches.
    pub filters: &'a [String],
    /// Parts of the names to leave out.
    pub skip: &'a [String],
    /// The kernel that they will run on.
    pub kernel: Kernel,
}

impl Choice<'_> {
    fn includes(&self, suite: &Artifact, test: &str) -> bool {
        let name = format!("{}::{test}", suite.name);
        let listed = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let matches = |parts: &[String]| parts.iter().any(|part| name.contains(part));
        (if suite.kind == "test" { !listed(&HOST_ONLY) } else { listed(&UNIT_TESTS) })
            && (self.all || suite.name == "vm" || listed(KERNEL_DEPENDENT))
            && (self.filters.is_empty() || matches(self.filters))
            && !matches(self.skip)
            && !listed(&NEED_SPEED)
            && !(name == NEEDS_PROCESS_NAMES && matches!(self.kernel, Kernel::V5_10))
    }

    /// The chosen tests of a suite: those to run now, and the ignored ones whose names start with `after_reboot`.
    fn of(&self, sh: &Shell, suite: &Artifact) -> Result<(Vec<String>, Vec<String>)> {
        let list = |options: &[&str]| -> Result<Vec<String>> {
            let binary = &suite.path;
            let listing = cmd!(sh, "{binary} --list --format=terse {options...}").read()?;
            let names = listing.lines().filter_map(|line| line.strip_suffix(": test"));
            Ok(names.filter(|test| self.includes(suite, test)).map(String::from).collect())
        };
        let (mut tests, ignored) = (list(&[])?, list(&["--ignored"])?);
        let is_asked_for = |name: &str| match name.contains("long") {
            true => self.long && suite.name == "vm",
            false => is_after_reboot(name),
        };
        tests.retain(|name| !ignored.contains(name) || is_asked_for(name));
        let (now, later): (Vec<_>, Vec<_>) = tests.into_iter().partition(|name| !is_after_reboot(name));
        if let Some(test) = later.iter().find(|test| !now.iter().any(|earlier| prepares(earlier, test))) {
            bail!("{test} needs the `before_reboot` test of its module, which was not chosen");
        }
        Ok((now, later))
    }
}

fn is_after_reboot(test: &str) -> bool {
    test.contains("::after_reboot")
}

/// Whether a test sets up what another checks after the reboot.
fn prepares(earlier: &str, later: &str) -> bool {
    later.split_once("after_reboot").is_some_and(|(module, _)| earlier.starts_with(&format!("{module}before_reboot")))
}

/// Builds the chosen tests into the payload. Gives each guest's commands: one for each of up to two boots.
pub fn prepare(sh: &Shell, payload: &Payload, choice: &Choice) -> Result<Vec<Vec<String>>> {
    let mut suites = Vec::new();
    if choice.all || choice.filters.is_empty() {
        let (tests, programs) = cargo::build_host_tests(sh)?.into_iter().partition(|built| built.is_test);
        suites = tests;
        suites.retain(|suite: &Artifact| suite.kind == "lib" || suite.package.ends_with("tests"));
        suites.sort_by(|a, b| a.name.cmp(&b.name));
        if choice.all {
            // A test binary is in `debug/deps`, beside which cargo has its `CARGO_TARGET_TMPDIR`.
            let build_dir =
                suites.first().and_then(|suite| suite.path.ancestors().nth(3)).context("cargo built no test")?;
            surroundings::add(sh, payload, &programs, &build_dir.join("tmp"))?;
        }
    }
    // This one goes last, since it changes the machine.
    suites.push(cargo::build(sh)?);

    let mut guests: [[String; 2]; 2] = Default::default();
    for suite in &suites {
        let (tests, after_reboot) = choice.of(sh, suite)?;
        if !tests.is_empty() || !after_reboot.is_empty() {
            payload.add_binary(&suite.path, format!("suites/{}", suite.name).as_ref())?;
        }
        // These leave the machine changed for the next boot, which no other test should meet.
        let (last, first): (Vec<_>, _) = tests.into_iter().partition(|name| name.contains("::before_reboot"));
        for (boot, tests) in [(0, first), (0, last), (1, after_reboot)] {
            let is_first =
                |test: &String| suite.name != "vm" || IN_THE_FIRST_GUEST.iter().any(|it| test.starts_with(it));
            let (of_first, of_second): (Vec<_>, _) = tests.into_iter().partition(is_first);
            guests[0][boot] += &invocation(suite, &of_first);
            guests[1][boot] += &invocation(suite, &of_second);
        }
    }
    let job = |runs: &String| format!("{PRELUDE}\nuname -sr\nstatus=0\n{runs}exit $status");
    let jobs = |boots: &[String; 2]| {
        Some(boots[..=boots.iter().rposition(|runs| !runs.is_empty())?].iter().map(job).collect())
    };
    let guests: Vec<_> = guests.iter().filter_map(jobs).collect();
    ensure!(!guests.is_empty(), "no test matches {:?}", choice.filters);
    Ok(guests)
}

fn invocation(suite: &Artifact, tests: &[String]) -> String {
    if tests.is_empty() {
        return String::new();
    }
    let (name, tests) = (&suite.name, tests.join(" "));
    let (dir, threads) = if name == "vm" { (Path::new(WORK_DIR), 1) } else { (&*suite.package, 2) };
    let dir = quoted(&dir.to_string_lossy());
    // The variable lets a stable test binary time each test.
    let options = format!("-Zunstable-options --report-time --test-threads {threads} --include-ignored --exact");
    let run = format!("env --chdir {dir} RUSTC_BOOTSTRAP=1 {BIN_DIR}/suites/{name} {options} {tests}");
    format!("printf '\\nsuite {name}'; mkdir -p {dir}; {run} || status=1\n")
}

/// A word that the shell passes on unchanged.
pub fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_modules_first_half_prepares_a_test_of_the_second_boot() {
        assert!(prepares("guard::before_reboot_a", "guard::after_reboot_b"));
        assert!(!prepares("slurm::before_reboot_a", "guard::after_reboot_b"));
        assert!(!prepares("guard::a", "guard::after_reboot_b"));
    }

    #[test]
    fn a_quoted_path_reaches_the_program_unchanged() {
        let path = r#"it's $HOME; "a b" `c` \"#;
        let script = format!("printf %s {}", quoted(path));
        let sh = Shell::new().unwrap();
        assert_eq!(cmd!(sh, "bash -c {script}").read().unwrap(), path);
    }
}
