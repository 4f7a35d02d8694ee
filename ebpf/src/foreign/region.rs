//! Sets of devices of one type, from which a few can be taken and put back quickly however many there are.

use std::mem;
use std::ops::Range;

use cgdev_state::limits::{MAJORS, MINORS};

use super::Unreadable;
use super::budget::Budget;
use super::numbers::Numbers;

/// One of a device's two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Axis {
    Major,
    Minor,
}

impl Axis {
    /// The values that this number can have.
    pub fn domain(self) -> Range<u32> {
        match self {
            Self::Major => 0..MAJORS,
            Self::Minor => 0..MINORS,
        }
    }
}

/// A set of (major, minor) pairs.
#[derive(Debug, Default)]
pub struct Region {
    /// The first major of each band and its minors. A band ends where the next starts; there is nothing before the
    /// first. Bands are never joined again, so there are at most as many as majors.
    bands: Vec<(u32, Numbers)>,
    /// How many bands have any minors.
    occupied: usize,
}

impl Region {
    /// Every device.
    pub fn all() -> Self {
        Self { bands: vec![(0, Numbers::range(Axis::Minor.domain()))], occupied: 1 }
    }

    pub fn is_empty(&self) -> bool {
        self.occupied == 0
    }

    /// From major 0 on, each major at which the minors may change, and the minors from there on.
    pub fn rows(self) -> impl Iterator<Item = (u32, Numbers)> {
        let starts_late = self.bands.first().is_none_or(|band| band.0 != 0);
        starts_late.then(Default::default).into_iter().chain(self.bands)
    }

    /// Takes out the devices whose number on `axis` is among the `wanted`.
    pub fn take(&mut self, axis: Axis, wanted: &Numbers, budget: &mut Budget) -> Result<Self, Unreadable> {
        let mut taken = Self::default();
        match axis {
            Axis::Major => {
                for majors in wanted.ranges() {
                    for index in self.isolate(majors, budget)? {
                        let minors = mem::take(&mut self.bands[index].1);
                        self.occupied -= usize::from(!minors.is_empty());
                        taken.push(self.majors(index), minors);
                    }
                }
            }
            Axis::Minor => {
                budget.spend(self.bands.len())?;
                for index in 0..self.bands.len() {
                    let minors = &mut self.bands[index].1;
                    if !minors.is_empty() {
                        let common = minors.intersection(wanted);
                        budget.spend(wanted.weight() + minors.toggle(&common))?;
                        self.occupied -= usize::from(minors.is_empty());
                        taken.push(self.majors(index), common);
                    }
                }
            }
        }
        Ok(taken)
    }

    /// Adds a region that has no device in common with this one.
    pub fn absorb(&mut self, mut other: Self, budget: &mut Budget) -> Result<(), Unreadable> {
        if other.bands.len() > self.bands.len() {
            mem::swap(self, &mut other);
        }
        budget.spend(other.bands.len())?;
        for source in 0..other.bands.len() {
            let mut added = mem::take(&mut other.bands[source].1);
            if added.is_empty() {
                continue;
            }
            let targets = self.isolate(other.majors(source), budget)?;
            let only_target = targets.len() == 1;
            for (_, minors) in &mut self.bands[targets] {
                self.occupied += usize::from(minors.is_empty());
                if only_target && added.weight() > minors.weight() {
                    mem::swap(minors, &mut added);
                }
                budget.spend(minors.toggle(&added))?;
            }
        }
        Ok(())
    }

    fn majors(&self, band: usize) -> Range<u32> {
        self.bands[band].0..self.bands.get(band + 1).map_or(MAJORS, |next| next.0)
    }

    /// Adds a band above all the others.
    fn push(&mut self, majors: Range<u32>, minors: Numbers) {
        if minors.is_empty() {
            return;
        }
        self.bands.pop_if(|gap| gap.0 == majors.start);
        self.bands.push((majors.start, minors));
        self.bands.extend((majors.end < MAJORS).then(|| (majors.end, Numbers::default())));
        self.occupied += 1;
    }

    /// Cuts bands so that some cover exactly these majors, and returns their indices.
    fn isolate(&mut self, majors: Range<u32>, budget: &mut Budget) -> Result<Range<usize>, Unreadable> {
        let bands = self.cut(majors.start, budget)?..self.cut(majors.end, budget)?;
        budget.spend(bands.len())?;
        Ok(bands)
    }

    /// Makes a band start at this major, and returns its index.
    fn cut(&mut self, major: u32, budget: &mut Budget) -> Result<usize, Unreadable> {
        let index = self.bands.partition_point(|band| band.0 < major);
        if major < MAJORS && self.bands.get(index).is_none_or(|band| band.0 != major) {
            let minors = self.bands[..index].last().map(|band| band.1.clone()).unwrap_or_default();
            budget.spend(1 + minors.weight() + self.bands.len() / 64)?;
            self.occupied += usize::from(!minors.is_empty());
            self.bands.insert(index, (major, minors));
        }
        Ok(index)
    }
}
