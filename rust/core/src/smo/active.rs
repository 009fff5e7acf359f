//! The state of a solve, with the samples still in play packed at the front.
//!
//! Shrinking sets aside samples that sit firmly at a bound. Their slopes go stale, and each batch
//! keeps a snapshot of β so that it can catch up from the difference alone.

use std::ops::Range;

use oxsvm_simd::{Real, vectorized};

use super::dual::Dual;
use crate::Result;
use crate::kernel::Gram;
use crate::run::Run;

/// A variable of an active sample.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub side: usize,
    pub position: usize,
}

/// A variable, and its new value.
pub type Move = (Place, f64);

/// Samples that were set aside together.
pub struct Dormant {
    pub positions: Range<usize>,
    /// The member and β of each sample that stayed active. No other can change while these sleep.
    pub snapshot: Vec<(u32, f64)>,
}

pub struct Active<'a> {
    pub dual: &'a Dual,
    /// By variable, as in `dual`.
    pub parts: Vec<f64>,
    /// How many variables are strictly within their bounds.
    pub free: usize,
    /// How many positions are active. All that follows is by position.
    pub len: usize,
    /// The index in `dual`, and the number in the kernel.
    pub member: Vec<u32>,
    pub sample: Vec<u32>,
    pub slope: Vec<f64>,
    /// For each side: add to `slope` for the gain from raising the variable (−∞ if it cannot rise),
    /// and for the loss from lowering it (+∞ if it cannot fall).
    pub rise: Vec<Vec<f64>>,
    pub fall: Vec<Vec<f64>>,
    pub dormant: Vec<Dormant>,
}

impl<'a> Active<'a> {
    /// `product` is Kβ.
    pub fn new(dual: &'a Dual, samples: &[u32], parts: Vec<f64>, product: &[f64]) -> Self {
        let (len, beta) = (dual.samples(), dual.join(&parts));
        let mut active = Self {
            dual,
            free: (0..parts.len()).filter(|&v| dual.is_free(v, parts[v])).count(),
            parts,
            len,
            member: (0..len as u32).collect(),
            sample: samples.to_vec(),
            slope: (0..len)
                .map(|i| dual.target[i] - product[i] - dual.ridge(i) * beta[i])
                .collect(),
            rise: vec![vec![0.0; len]; dual.sides()],
            fall: vec![vec![0.0; len]; dual.sides()],
            dormant: Vec::new(),
        };
        active.places().for_each(|place| active.mark(place));
        active
    }

    pub fn places(&self) -> impl Iterator<Item = Place> + use<> {
        let len = self.len;
        (0..self.rise.len())
            .flat_map(move |side| (0..len).map(move |position| Place { side, position }))
    }

    #[inline(always)]
    pub fn variable(&self, place: Place) -> usize {
        place.side * self.dual.samples() + self.member[place.position] as usize
    }

    pub fn is_free(&self, place: Place) -> bool {
        self.rise[place.side][place.position] == self.fall[place.side][place.position]
    }

    pub fn beta(&self, member: u32) -> f64 {
        let member = member as usize;
        self.parts[member] + self.parts.get(member + self.dual.samples()).unwrap_or(&0.0)
    }

    /// The slope at `position` that goes with this value of Kβ; and the reverse.
    pub fn convert(&self, position: usize, value: f64) -> f64 {
        let member = self.member[position];
        self.dual.target[member as usize]
            - value
            - self.dual.ridge(member as usize) * self.beta(member)
    }

    fn mark(&mut self, place: Place) {
        let (variable, offset) = (self.variable(place), self.dual.offset(place.side));
        let value = self.parts[variable];
        self.rise[place.side][place.position] =
            if value < self.dual.high[variable] { offset } else { f64::NEG_INFINITY };
        self.fall[place.side][place.position] =
            if value > self.dual.low[variable] { offset } else { f64::INFINITY };
    }

    /// Sets variables. Returns, by increasing position, what to multiply each kernel row by and add
    /// to the slopes.
    pub fn assign(&mut self, moves: &[Move]) -> Vec<(u32, f64)> {
        let mut terms: Vec<(u32, f64)> = Vec::new();
        for &(place, value) in moves {
            let variable = self.variable(place);
            let step = value - self.parts[variable];
            if step != 0.0 {
                self.free -= usize::from(self.is_free(place));
                self.parts[variable] = value;
                self.mark(place);
                self.free += usize::from(self.is_free(place));
                self.slope[place.position] -=
                    step * self.dual.ridge(self.member[place.position] as usize);
                terms.push((place.position as u32, -step));
            }
        }
        terms.sort_by_key(|term| term.0);
        terms.dedup_by(|later, earlier| {
            earlier.1 += if later.0 == earlier.0 { later.1 } else { 0.0 };
            later.0 == earlier.0
        });
        terms.retain(|term| term.1 != 0.0);
        terms
    }

    /// The same `terms`, by sample in place of position.
    pub fn by_sample(&self, terms: &[(u32, f64)]) -> Vec<(u32, f64)> {
        terms.iter().map(|&(position, factor)| (self.sample[position as usize], factor)).collect()
    }

    /// How much a variable would gain by moving against one at its group's level. Negative if it
    /// belongs at its bound.
    #[inline(always)]
    pub fn violation(&self, place: Place, levels: [f64; 2]) -> f64 {
        let Place { side, position } = place;
        let height = self.slope[position] - levels[self.dual.group(side)];
        (height + self.rise[side][position]).max(-height - self.fall[side][position])
    }

    /// Every variable that can move, and one for each sample that has none.
    pub fn everything(&self) -> Vec<Place> {
        let is_open = |place: Place| self.violation(place, [0.0; 2]) > f64::NEG_INFINITY;
        let stands_in = |place: Place| {
            place.side == 0 && !(self.rise.len() > 1 && is_open(Place { side: 1, ..place }))
        };
        self.places().filter(|&place| is_open(place) || stands_in(place)).collect()
    }

    /// The variables that are free, or within `reach` of violating.
    pub fn places_near(&self, levels: [f64; 2], reach: f64) -> Vec<Place> {
        self.places().filter(|&place| self.violation(place, levels) >= -reach).collect()
    }

    /// The positions with a variable that is free, or within `reach` of violating.
    pub fn near(&self, levels: [f64; 2], reach: f64) -> Vec<u32> {
        self.near_or_moved(levels, reach, &[])
    }

    /// Those, and the positions of the `moves`.
    pub fn near_or_moved(&self, levels: [f64; 2], reach: f64, moves: &[Move]) -> Vec<u32> {
        let mut close = vec![false; self.len];
        moves.iter().for_each(|(place, _)| close[place.position] = true);
        vectorized!(|_| for side in 0..self.rise.len() {
            let level = levels[self.dual.group(side)];
            let offsets = self.rise[side].iter().zip(&self.fall[side]);
            for ((close, slope), (rise, fall)) in close.iter_mut().zip(&self.slope).zip(offsets) {
                *close |= (slope + rise >= level - reach) | (slope + fall <= level + reach);
            }
        });
        where_set(&close)
    }

    /// The active positions that are not among `positions`.
    pub fn others(&self, positions: &[u32]) -> Vec<u32> {
        let mut absent = vec![true; self.len];
        positions.iter().for_each(|&position| absent[position as usize] = false);
        where_set(&absent)
    }

    /// Keeps only the increasing `positions` active.
    pub fn shrink(&mut self, positions: &[u32]) {
        self.permute(&[positions, &self.others(positions)].concat());
        let snapshot = self.member[..positions.len()]
            .iter()
            .map(|&member| (member, self.beta(member)))
            .collect();
        self.dormant.push(Dormant { positions: positions.len()..self.len, snapshot });
        self.len = positions.len();
    }

    /// Gives each sleeper's slope the steps that it has missed. [`Self::restore`] must follow.
    pub fn update_sleepers<T: Real>(&mut self, gram: &Gram, run: &Run) -> Result<()> {
        let mut sample_of = vec![0; self.member.len()];
        for (&member, &sample) in self.member.iter().zip(&self.sample) {
            sample_of[member as usize] = sample;
        }
        for Dormant { positions, snapshot } in &self.dormant {
            let term = |&(member, then): &(u32, f64)| {
                (sample_of[member as usize], then - self.beta(member))
            };
            let terms = Vec::from_iter(snapshot.iter().map(term).filter(|term| term.1 != 0.0));
            let (rows, slopes) =
                (&self.sample[positions.clone()], &mut self.slope[positions.clone()]);
            gram.add_product::<T>(rows, &terms, slopes, run)?;
        }
        Ok(())
    }

    /// Makes every sample active again, at the position of its member. Slopes are left as they are.
    pub fn restore(&mut self) {
        let mut order = vec![0; self.member.len()];
        (0..).zip(&self.member).for_each(|(position, &member)| order[member as usize] = position);
        self.permute(&order);
        self.len = order.len();
        self.dormant.clear();
    }

    fn permute(&mut self, order: &[u32]) {
        fn apply<T: Copy>(values: &mut [T], order: &[u32]) {
            let moved: Vec<T> = order.iter().map(|&from| values[from as usize]).collect();
            values[..order.len()].copy_from_slice(&moved);
        }
        apply(&mut self.member, order);
        apply(&mut self.sample, order);
        for values in self.rise.iter_mut().chain(&mut self.fall).chain([&mut self.slope]) {
            apply(values, order);
        }
    }
}

/// The indices of the true `flags`, found without a branch.
fn where_set(flags: &[bool]) -> Vec<u32> {
    let (mut indices, mut count) = (vec![0; flags.len() + 1], 0);
    for (index, &flag) in (0..).zip(flags) {
        indices[count] = index;
        count += usize::from(flag);
    }
    indices.truncate(count);
    indices
}
