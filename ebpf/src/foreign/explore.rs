//! Follows every path through a program, for one type of device and one access.

use std::collections::BTreeMap;

use super::Unreadable;
use super::budget::Budget;
use super::decode::{Instruction, Operand, RESULT};
use super::machine::{Fault, Machine};
use super::memory::{self, Cell};
use super::operation::{Comparison, Relation, Width};
use super::region::Region;
use super::value::{Scalar, Terms};

/// The devices for which the program returns 1, given this `access_type` field in the request.
pub fn allowed(program: &[Instruction], access_type: u32, terms: &mut Terms) -> Result<Region, Unreadable> {
    let mut run = Run {
        program,
        request: memory::request(access_type),
        terms,
        budget: Budget::default(),
        waiting: BTreeMap::new(),
        allowed: Region::default(),
    };
    let mut next = Some((0, Path { machine: Machine::on_entry(), devices: Region::all() }));
    while let Some((index, path)) = next {
        run.follow(index, path)?;
        next = run.hindmost();
    }
    Ok(run.allowed)
}

/// Devices that bring the program to one state. No device is on two paths, and no path is without devices.
struct Path {
    machine: Machine,
    devices: Region,
}

struct Run<'a> {
    program: &'a [Instruction],
    request: [Cell; 3],
    terms: &'a mut Terms,
    budget: Budget,
    /// The paths not being followed, by the index of their next instruction.
    waiting: BTreeMap<usize, Vec<Path>>,
    allowed: Region,
}

impl Run<'_> {
    /// Follows a path until it exits, or reaches or passes another. Keeping paths abreast is what lets them merge.
    fn follow(&mut self, mut index: usize, mut path: Path) -> Result<(), Unreadable> {
        let mut horizon = self.waiting.first_key_value().map_or(usize::MAX, |(&index, _)| index);
        loop {
            self.budget.spend(1)?;
            let located = move |fault: Fault| fault.at(index);
            let machine = &mut path.machine;
            index = match *self.program.get(index).ok_or(Unreadable::Instruction(index))? {
                Instruction::Compute { destination, operation, left, right } => {
                    machine.set(destination, machine.compute(operation, [left, right], self.terms).map_err(located)?);
                    index + 1
                }
                Instruction::Load { destination, address, signed } => {
                    self.budget.spend(machine.weight())?;
                    machine
                        .set(destination, machine.load(address, signed, &self.request, self.terms).map_err(located)?);
                    index + 1
                }
                Instruction::Store { address, value } => {
                    self.budget.spend(machine.weight())?;
                    machine.store(address, value).map_err(located)?;
                    index + 1
                }
                Instruction::Jump(target) => target,
                Instruction::Branch { comparison, left, right, then, otherwise } => {
                    match (machine.scalar(left).map_err(located)?, machine.scalar(right).map_err(located)?) {
                        (Scalar::Constant(left), Scalar::Constant(right)) if comparison.holds(left, right) => then,
                        (Scalar::Constant(_), Scalar::Constant(_)) => otherwise,
                        (left, right) => {
                            let matching = self.take((comparison, left, right), index, &mut path.devices)?;
                            self.fork(&mut path, otherwise, matching, then, &mut horizon)?
                        }
                    }
                }
                Instruction::Exit => return self.exit(index, path),
            };
            if index >= horizon {
                return self.wait(index, path);
            }
        }
    }

    /// Sends the path's devices to `rest` and the `matching` ones to `then`. Returns where `path` goes on.
    fn fork(
        &mut self,
        path: &mut Path,
        rest: usize,
        mut matching: Region,
        then: usize,
        horizon: &mut usize,
    ) -> Result<usize, Unreadable> {
        let (mut followed, mut other) = (rest, then);
        if path.devices.is_empty() || (then < rest && !matching.is_empty()) {
            std::mem::swap(&mut path.devices, &mut matching);
            std::mem::swap(&mut followed, &mut other);
        }
        if !matching.is_empty() {
            self.wait(other, Path { machine: path.machine.clone(), devices: matching })?;
            *horizon = other.min(*horizon);
        }
        Ok(followed)
    }

    /// Takes out the devices for which a comparison holds.
    fn take(
        &mut self,
        question: (Comparison, Scalar, Scalar),
        index: usize,
        devices: &mut Region,
    ) -> Result<Region, Unreadable> {
        let (axis, numbers) = self.terms.solve(question, index, &mut self.budget)?;
        devices.take(axis, numbers, &mut self.budget)
    }

    fn exit(&mut self, index: usize, Path { machine, mut devices }: Path) -> Result<(), Unreadable> {
        // The kernel looks at the low half of the register only.
        let equal = Comparison { relation: Relation::Equal, width: Width::Bits32 };
        let allowed = match machine.scalar(Operand::Register(RESULT)).map_err(|fault| fault.at(index))? {
            Scalar::Constant(result) if equal.holds(result, 0) => return Ok(()),
            Scalar::Constant(result) if equal.holds(result, 1) => devices,
            Scalar::Constant(_) => return Err(Unreadable::Verdict(index)),
            result => {
                self.take((equal, result, Scalar::Constant(0)), index, &mut devices)?;
                let allowed = self.take((equal, result, Scalar::Constant(1)), index, &mut devices)?;
                if !devices.is_empty() {
                    return Err(Unreadable::Verdict(index));
                }
                allowed
            }
        };
        self.allowed.absorb(allowed, &mut self.budget)
    }

    /// Sets a path aside, as part of an equal one if there is any.
    fn wait(&mut self, index: usize, path: Path) -> Result<(), Unreadable> {
        let paths = self.waiting.entry(index).or_insert_with(|| Vec::with_capacity(1));
        self.budget.spend((1 + paths.len()) * path.machine.weight())?;
        match paths.iter_mut().find(|other| other.machine == path.machine) {
            Some(equal) => equal.devices.absorb(path.devices, &mut self.budget)?,
            None => paths.push(path),
        }
        Ok(())
    }

    /// Takes a waiting path that has come least far.
    fn hindmost(&mut self) -> Option<(usize, Path)> {
        let mut first = self.waiting.first_entry()?;
        let next = (*first.key(), first.get_mut().pop()?);
        if first.get().is_empty() {
            first.remove();
        }
        Some(next)
    }
}
