//! Follows a job closely enough to cut the power at a chosen line. Its lines are `NAME WORD [NUMBER]`.

use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Result, ensure};

use super::machine::Guest;

/// What a job has printed so far.
pub struct Transcript {
    guest: Option<Guest>,
    printed: Vec<u8>,
}

impl Transcript {
    /// Follows a guest that has just been started.
    pub fn follow(guest: Guest) -> Self {
        Self { guest: Some(guest), printed: Vec::new() }
    }

    /// Reads on until the condition holds. Fails if the job ends first.
    pub fn wait_until(&mut self, condition: impl Fn(&Self) -> bool) -> Result<()> {
        let mut ended = false;
        while !condition(self) {
            ensure!(!ended, "the guest's job ended early:\n{self}");
            let known = self.printed.len();
            while self.printed.len() == known && !ended {
                thread::sleep(Duration::from_millis(5));
                ended = match &mut self.guest {
                    Some(guest) => guest.poll(&mut self.printed)?.is_some(),
                    None => true,
                };
            }
        }
        Ok(())
    }

    /// Kills QEMU, and reads the rest of what had left the guest.
    pub fn cut_power(&mut self) -> Result<()> {
        self.guest.take().map_or(Ok(()), |guest| guest.cut_power(&mut self.printed))
    }

    /// The whole lines that start with a name, without it.
    pub fn lines_of(&self, name: &str) -> impl Iterator<Item = &str> {
        let lines = self.printed.split_inclusive(|&byte| byte == b'\n').filter_map(|line| str::from_utf8(line).ok());
        lines.filter_map(move |line| line.strip_prefix(name)?.strip_prefix(' ')?.strip_suffix('\n'))
    }

    /// How many of a name's lines have this word.
    pub fn count(&self, name: &str, word: &str) -> usize {
        self.lines_of(name).filter(|line| line.starts_with(word)).count()
    }

    /// The number in the last of them.
    pub fn last_number(&self, name: &str, word: &str) -> Option<u32> {
        self.lines_of(name).filter_map(|line| line.strip_prefix(word)?.trim().parse().ok()).last()
    }
}

impl fmt::Display for Transcript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        String::from_utf8_lossy(&self.printed).fmt(f)
    }
}
