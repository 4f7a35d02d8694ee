//! Times several things in turns, so that whatever else the machine does slows all alike.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// One round of a piece of work. It prepares what it needs, and gives the time of the part that counts.
pub type Work<'a> = &'a mut dyn FnMut(usize) -> Result<Duration>;

/// Sorted times.
#[derive(Clone)]
pub struct Sample(Vec<Duration>);

impl Sample {
    pub fn new(mut times: Vec<Duration>) -> Self {
        times.sort();
        Self(times)
    }

    pub fn median(&self) -> Duration {
        self.0[self.0.len() / 2]
    }

    /// The 99th percentile, where there are enough times to have one.
    pub fn p99(&self) -> Option<Duration> {
        (self.0.len() >= 100).then(|| self.0[self.0.len() * 99 / 100])
    }
}

/// Runs each piece of work `rounds` times, after one round that warms caches and does not count.
pub fn in_turns<const N: usize>(rounds: usize, works: [Work<'_>; N]) -> Result<[Sample; N]> {
    in_bursts(rounds, works.map(|work| (1, work)))
}

/// Like [`in_turns`], with each piece of work done the given number of times in its turn.
pub fn in_bursts<const N: usize>(rounds: usize, mut works: [(usize, Work<'_>); N]) -> Result<[Sample; N]> {
    let mut times = [(); N].map(|()| Vec::new());
    let mut random = fastrand::Rng::with_seed(1);
    let mut order: [usize; N] = std::array::from_fn(|index| index);
    for round in 0..=rounds {
        // The kernel frees the last filter in the background, which must not always slow the same neighbour.
        random.shuffle(&mut order);
        for index in order {
            let (burst, work) = &mut works[index];
            for number in round * *burst..(round + 1) * *burst {
                let time = work(number)?;
                times[index].extend((round > 0).then_some(time));
            }
        }
    }
    Ok(times.map(Sample::new))
}

pub fn time<T, E: Into<anyhow::Error>>(work: impl FnOnce() -> Result<T, E>) -> Result<Duration> {
    let start = Instant::now();
    work().map(drop).map_err(Into::into)?;
    Ok(start.elapsed())
}

/// The time of a whole process, which has to succeed.
pub fn time_process(mut command: Command) -> Result<Duration> {
    command.stdout(Stdio::null());
    time(|| {
        ensure!(command.status()?.success(), "{command:?} failed");
        Ok(())
    })
}
