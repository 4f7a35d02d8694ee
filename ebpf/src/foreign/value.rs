//! What registers hold, and for which devices a comparison of two such values holds.

use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Unreadable;
use super::budget::Budget;
use super::numbers::Numbers;
use super::operation::{Comparison, Operation, Operator, Relation, Span, Width};
use super::region::Axis;

/// The most operations in one term.
const MAX_TERM_SIZE: usize = 32;
/// The most terms in one program.
const MAX_TERMS: usize = 1 << 17;
/// The most ranges to try for one comparison. It is more than trying every major takes.
const MAX_TRIALS: usize = 1 << 16;

/// A number that is known once the device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    Constant(u64),
    /// The device's major or minor.
    Number(Axis),
    /// The result of arithmetic on the major or on the minor, as an index into [`Terms`].
    Term(usize),
}

/// The contents of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Unset,
    Scalar(Scalar),
    /// A pointer to this offset in the request.
    Context(i32),
    /// A pointer to this offset from the end of the stack.
    Stack(i32),
}

#[derive(Clone, Copy)]
struct Term {
    operation: Operation,
    left: Scalar,
    right: Scalar,
    axis: Axis,
    size: usize,
}

/// The arithmetic that a program does on device numbers. Equal terms get one index, so equal registers compare equal.
#[derive(Default)]
pub struct Terms {
    terms: Vec<Term>,
    indices: FxHashMap<(Operation, Scalar, Scalar), usize>,
    solutions: FxHashMap<(Comparison, Scalar, Scalar), Numbers>,
    /// The solution of the plain equality asked last. Runtimes ask for little else, and those are not worth keeping.
    equality: Numbers,
}

impl Terms {
    /// The result of an operation, unless it is beyond following.
    pub fn apply(&mut self, operation: Operation, left: Scalar, right: Scalar) -> Option<Scalar> {
        match (operation.operator, left, right) {
            (_, Scalar::Constant(left), Scalar::Constant(right)) => {
                Some(Scalar::Constant(operation.apply(left, right)))
            }
            (Operator::Add, Scalar::Number(_), Scalar::Constant(0)) => Some(left),
            (Operator::Add, _, Scalar::Constant(0)) if operation.width == Width::Bits64 => Some(left),
            (Operator::Subtract | Operator::Xor, ..) if left == right => Some(Scalar::Constant(0)),
            _ => {
                let size = 1 + self.size(left) + self.size(right);
                let axis = self.common_axis(left, right).filter(|_| size <= MAX_TERM_SIZE)?;
                let index = match self.indices.entry((operation, left, right)) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(_) if self.terms.len() == MAX_TERMS => return None,
                    Entry::Vacant(new) => {
                        self.terms.push(Term { operation, left, right, axis, size });
                        *new.insert(self.terms.len() - 1)
                    }
                };
                Some(Scalar::Term(index))
            }
        }
    }

    /// The majors or the minors for which instruction `index`'s comparison holds. One operand at most is constant.
    pub fn solve(
        &mut self,
        question @ (comparison, left, right): (Comparison, Scalar, Scalar),
        index: usize,
        budget: &mut Budget,
    ) -> Result<(Axis, &Numbers), Unreadable> {
        if let (Relation::Equal, Scalar::Number(axis), Scalar::Constant(value)) = (comparison.relation, left, right) {
            let number = value as u32;
            self.equality.clear();
            if axis.domain().contains(&number) && comparison.holds(number.into(), value) {
                self.equality.push(number..number + 1);
            }
            return Ok((axis, &self.equality));
        }

        let axis = self.common_axis(left, right).ok_or(Unreadable::Arithmetic(index))?;
        if !self.solutions.contains_key(&question) {
            let (solution, trials) = self.bisect(question, axis).ok_or(Unreadable::Arithmetic(index))?;
            budget.spend(8 + trials * (1 + self.size(left) + self.size(right)))?;
            self.solutions.insert(question, solution);
        }
        Ok((axis, &self.solutions[&question]))
    }

    /// Halves the axis until bounds decide each part, as they always do a single number. Also counts the parts tried.
    fn bisect(&self, (comparison, left, right): (Comparison, Scalar, Scalar), axis: Axis) -> Option<(Numbers, usize)> {
        let mut solution = Numbers::default();
        let mut undecided = vec![axis.domain()];
        for trials in 0..MAX_TRIALS {
            let Some(part) = undecided.pop() else { return Some((solution, trials)) };
            match comparison.decide(self.bound(left, &part), self.bound(right, &part)) {
                Some(true) => solution.push(part),
                Some(false) => {}
                None => {
                    let middle = part.start.midpoint(part.end);
                    undecided.extend([middle..part.end, part.start..middle]);
                }
            }
        }
        None
    }

    fn bound(&self, scalar: Scalar, numbers: &Range<u32>) -> Span {
        match scalar {
            Scalar::Constant(value) => Span::exactly(value),
            Scalar::Number(_) => Span { low: numbers.start.into(), high: (numbers.end - 1).into() },
            Scalar::Term(index) => {
                let Term { operation, left, right, .. } = self.terms[index];
                operation.bound(self.bound(left, numbers), self.bound(right, numbers))
            }
        }
    }

    fn size(&self, scalar: Scalar) -> usize {
        if let Scalar::Term(index) = scalar { self.terms[index].size } else { 0 }
    }

    /// The one axis on which two scalars depend.
    fn common_axis(&self, left: Scalar, right: Scalar) -> Option<Axis> {
        let axis = |scalar| match scalar {
            Scalar::Constant(_) => None,
            Scalar::Number(axis) => Some(axis),
            Scalar::Term(index) => Some(self.terms[index].axis),
        };
        match (axis(left), axis(right)) {
            (Some(left), Some(right)) if left != right => None,
            (left, right) => left.or(right),
        }
    }
}
