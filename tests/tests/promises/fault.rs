//! Faults, and a run of a traced process that meets them.

use nix::errno::Errno;

use crate::operation::Answer;
use crate::process::Process;
use crate::tracer::Call;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The process dies just before the call.
    Kill,
    Fail(Errno),
    /// It fails, and so does every later call on the disk, or else every later `bpf(2)`. Undoing fails too.
    KeepFailing(Errno),
    /// The write really ends after this many bytes.
    Cut(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub call: &'static str,
    /// Which use of the call, from 1.
    pub nth: usize,
    pub effect: Effect,
}

/// A call that was made, and so a point at which a fault can strike.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub call: &'static str,
    pub nth: usize,
    pub only_looks: bool,
    /// How many bytes it was to write to the store.
    pub bytes: u64,
    pub suffered: Option<Effect>,
}

impl Step {
    pub fn with(&self, effect: Effect) -> Fault {
        Fault { call: self.call, nth: self.nth, effect }
    }

    /// Whether the call was not carried out.
    pub fn failed(&self) -> bool {
        self.suffered.is_some_and(|effect| !matches!(effect, Effect::Cut(_)))
    }
}

#[derive(Debug)]
pub struct Run {
    pub answer: Answer,
    pub steps: Vec<Step>,
}

impl Run {
    /// Follows the process until it answers. `watch` is called before each call, with the steps up to that one.
    pub fn of(process: &mut Process, faults: &[Fault], mut watch: impl FnMut(&Call<'_>, &[Step])) -> Self {
        let (mut steps, mut scanning) = (Vec::<Step>::new(), false);
        // The effect that lasts, and whether it is on `bpf(2)`.
        let mut lasting = None;
        while let Some(call) = process.next_call() {
            if steps.last().is_some_and(|step| matches!(step.suffered, Some(Effect::Cut(_)))) {
                call.limit_files(libc::RLIM_INFINITY);
            }
            // A walk over all of the host's maps is one step, since their number is not the test's to choose.
            scanning &= call.only_looks && !matches!(call.name, "BPF_OBJ_GET" | "BPF_PROG_QUERY");
            if scanning && lasting.is_none() {
                call.pass();
                continue;
            }
            scanning = call.name == "BPF_MAP_GET_NEXT_ID";

            let nth = 1 + steps.iter().filter(|step| step.call == call.name).count();
            let planned = faults.iter().find(|fault| (fault.call, fault.nth) == (call.name, nth));
            let lingering = lasting.filter(|&(_, on_bpf)| on_bpf == call.is_bpf() && !call.prints());
            let suffered = planned.map(|fault| fault.effect).or(lingering.map(|(effect, _)| effect));
            let written = call.written().unwrap_or_default();
            let bytes = written.end - written.start;
            steps.push(Step { call: call.name, nth, only_looks: call.only_looks, bytes, suffered });
            watch(&call, &steps);
            match suffered {
                None => call.pass(),
                Some(Effect::Kill) => call.kill(),
                Some(Effect::Fail(error)) => call.fail(error),
                Some(effect @ Effect::KeepFailing(error)) => {
                    lasting = Some((effect, call.is_bpf()));
                    call.fail(error);
                }
                Some(Effect::Cut(kept)) => {
                    call.limit_files(written.start + kept.min(bytes - 1));
                    call.pass();
                }
            }
        }
        Self { answer: process.answer(), steps }
    }

    pub fn has_failed(&self, call: &str) -> bool {
        self.steps.iter().any(|step| step.call == call && step.failed())
    }

    pub fn has_suffered(&self) -> bool {
        self.steps.iter().any(|step| step.suffered.is_some())
    }
}
