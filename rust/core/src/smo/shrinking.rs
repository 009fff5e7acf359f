//! The variables and the gradient of a solve, with the active samples packed at the front.
//!
//! Shrinking sets aside samples that sit firmly at a bound. Their gradient goes stale, and each batch
//! keeps a snapshot of β so that it can be reconstructed from the difference alone.

use std::ops::Range;

use oxsvm_simd::vectorized;

use super::problem::Dual;
use crate::Result;
use crate::kernel::Term;
use crate::plan::Precision;
use crate::store::KernelStore;

/// A variable of an active sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variable {
    pub side: usize,
    pub position: usize,
}

/// A variable, and its new value.
pub type Move = (Variable, f64);

/// Samples that were shrunk together.
pub struct Shrunk {
    positions: Range<usize>,
    /// The member and β of each sample that stayed active. No other can change meanwhile.
    snapshot: Vec<Term>,
}

pub struct Active<'a> {
    pub dual: &'a Dual,
    /// By [`Self::index`].
    pub parts: Vec<f64>,
    /// How many variables are strictly within their bounds.
    pub free: usize,
    pub shrunk: Vec<Shrunk>,
    /// How many positions are active. All that follows is by position.
    pub len: usize,
    pub member: Vec<u32>,
    pub sample: Vec<u32>,
    pub neg_gradient: Vec<f64>,
    /// For each side, what ε adds to the negative gradient. It is −∞ for a variable outside I_up,
    /// which cannot increase, and +∞ for one outside I_low.
    pub i_up: Vec<Vec<f64>>,
    pub i_low: Vec<Vec<f64>>,
}

impl<'a> Active<'a> {
    /// `product` is Kβ.
    pub fn new(dual: &'a Dual, samples: &[u32], parts: Vec<f64>, product: &[f64]) -> Self {
        let (len, beta) = (dual.samples(), dual.join(&parts));
        let neg_gradient = |i: usize| dual.target[i] - product[i] - dual.ridge(i) * beta[i];
        let mut active = Self {
            dual,
            free: (0..parts.len())
                .filter(|&v| dual.low[v] < parts[v] && parts[v] < dual.high[v])
                .count(),
            parts,
            shrunk: Vec::new(),
            len,
            member: (0..len as u32).collect(),
            sample: samples.to_vec(),
            neg_gradient: (0..len).map(neg_gradient).collect(),
            i_up: vec![vec![0.0; len]; dual.sides()],
            i_low: vec![vec![0.0; len]; dual.sides()],
        };
        active.variables().for_each(|at| active.mark(at));
        active
    }

    /// From a sample of the positions.
    pub fn estimate_violators(&self, biases: [f64; 2], tol: f64) -> f64 {
        let step = self.len / 128 + 1;
        let violates = |&position: &usize| {
            (0..self.sides()).any(|side| self.violation(Variable { side, position }, biases) > tol)
        };
        (step * (0..self.len).step_by(step).filter(violates).count()) as f64
    }

    #[inline(always)]
    pub fn sides(&self) -> usize {
        self.i_up.len()
    }

    pub fn variables(&self) -> impl Iterator<Item = Variable> + use<> {
        let len = self.len;
        (0..self.sides())
            .flat_map(move |side| (0..len).map(move |position| Variable { side, position }))
    }

    /// Its index in the dual.
    #[inline(always)]
    pub fn index(&self, at: Variable) -> usize {
        at.side * self.dual.samples() + self.member[at.position] as usize
    }

    pub fn value(&self, at: Variable) -> f64 {
        self.parts[self.index(at)]
    }

    pub fn is_free(&self, at: Variable) -> bool {
        self.i_up[at.side][at.position] == self.i_low[at.side][at.position]
    }

    pub fn beta(&self, member: u32) -> f64 {
        let member = member as usize;
        self.parts[member] + self.parts.get(member + self.dual.samples()).unwrap_or(&0.0)
    }

    /// The sample and β of each support vector.
    pub fn terms(&self) -> Vec<Term> {
        let terms = self.sample.iter().zip(&self.member).map(|(&own, &m)| (own, self.beta(m)));
        terms.filter(|term| term.1 != 0.0).collect()
    }

    pub fn ridge(&self, position: usize) -> f64 {
        self.dual.ridge(self.member[position] as usize)
    }

    /// The negative gradient at `position` that goes with this value of Kβ; and the reverse.
    pub fn convert(&self, position: usize, value: f64) -> f64 {
        let member = self.member[position];
        self.dual.target[member as usize] - value - self.ridge(position) * self.beta(member)
    }

    fn mark(&mut self, at: Variable) {
        let (v, offset) = (self.index(at), self.dual.offset(at.side));
        let (up, low) = (self.parts[v] < self.dual.high[v], self.parts[v] > self.dual.low[v]);
        self.i_up[at.side][at.position] = if up { offset } else { f64::NEG_INFINITY };
        self.i_low[at.side][at.position] = if low { offset } else { f64::INFINITY };
    }

    /// Sets variables. Returns, by increasing position, what to multiply each kernel row by and add
    /// to the negative gradient.
    pub fn assign(&mut self, moves: &[Move]) -> Vec<Term> {
        let mut terms: Vec<Term> = Vec::with_capacity(moves.len());
        for &(at, value) in moves {
            let index = self.index(at);
            let step = value - std::mem::replace(&mut self.parts[index], value);
            self.free -= usize::from(self.is_free(at));
            self.mark(at);
            self.free += usize::from(self.is_free(at));
            self.neg_gradient[at.position] -= step * self.ridge(at.position);
            terms.push((at.position as u32, -step));
        }
        terms.sort_by_key(|term| term.0);
        terms.dedup_by(|later, earlier| {
            earlier.1 += if later.0 == earlier.0 { later.1 } else { 0.0 };
            later.0 == earlier.0
        });
        terms.retain(|term| term.1 != 0.0);
        terms
    }

    /// How far a variable violates the KKT conditions at these biases. Negative if it belongs at
    /// its bound.
    #[inline(always)]
    pub fn violation(&self, Variable { side, position }: Variable, biases: [f64; 2]) -> f64 {
        let excess = self.neg_gradient[position] - biases[self.dual.group(side)];
        (excess + self.i_up[side][position]).max(-excess - self.i_low[side][position])
    }

    /// Over a sample's variables.
    pub fn worst_violation(&self, position: usize, biases: [f64; 2]) -> f64 {
        let each =
            (0..self.sides()).map(|side| self.violation(Variable { side, position }, biases));
        each.fold(f64::NEG_INFINITY, f64::max)
    }

    /// Every variable that can move, and one for each sample that has none.
    pub fn everything(&self) -> Vec<Variable> {
        let is_open = |at: Variable| self.violation(at, [0.0; 2]) > f64::NEG_INFINITY;
        let stands_in = |at: Variable| {
            at.side == 0 && !(self.sides() > 1 && is_open(Variable { side: 1, ..at }))
        };
        let mut variables = Vec::with_capacity(self.len * self.sides());
        self.variables()
            .filter(|&at| is_open(at) || stands_in(at))
            .for_each(|at| variables.push(at));
        variables
    }

    /// The positions with a variable that is free, within `reach` of violating, or among `moves`.
    pub fn near(&self, biases: [f64; 2], reach: f64, moves: &[Move]) -> Vec<u32> {
        let mut close = vec![false; self.len];
        moves.iter().for_each(|(at, _)| close[at.position] = true);
        vectorized!(|_| for side in 0..self.sides() {
            let bias = biases[self.dual.group(side)];
            let offsets = self.i_up[side].iter().zip(&self.i_low[side]);
            for ((close, value), (up, low)) in close.iter_mut().zip(&self.neg_gradient).zip(offsets)
            {
                *close |= (value + up >= bias - reach) | (value + low <= bias + reach);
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
        let snapshot = self.member[..positions.len()].iter().map(|&m| (m, self.beta(m))).collect();
        self.shrunk.push(Shrunk { positions: positions.len()..self.len, snapshot });
        self.len = positions.len();
    }

    /// Gives the shrunk samples' gradient the steps that it has missed, and makes every sample
    /// active again at the position of its member.
    pub fn reconstruct_gradient(
        &mut self,
        store: &KernelStore,
        precision: Precision,
    ) -> Result<()> {
        let mut position_of = vec![0; self.member.len()];
        (0..)
            .zip(&self.member)
            .for_each(|(position, &member)| position_of[member as usize] = position);
        if store.plan.reconstructs_anew() {
            let terms = self.terms();
            let stale = self.len..self.member.len();
            let mut product = vec![0.0; stale.len()];
            store.add_product(precision, &self.sample[stale.clone()], &terms, &mut product)?;
            self.shrunk.clear();
            stale.zip(product).for_each(|(at, own)| self.neg_gradient[at] = self.convert(at, own));
        }
        for Shrunk { positions, snapshot } in std::mem::take(&mut self.shrunk) {
            let sample = |member: u32| self.sample[position_of[member as usize] as usize];
            let changes = snapshot
                .into_iter()
                .map(|(member, then)| (sample(member), then - self.beta(member)));
            let terms = Vec::from_iter(changes.filter(|term| term.1 != 0.0));
            store.add_product(
                precision,
                &self.sample[positions.clone()],
                &terms,
                &mut self.neg_gradient[positions],
            )?;
        }
        self.permute(&position_of);
        self.len = position_of.len();
        Ok(())
    }

    fn permute(&mut self, order: &[u32]) {
        fn apply<T: Copy>(values: &mut [T], order: &[u32]) {
            let moved: Vec<T> = order.iter().map(|&from| values[from as usize]).collect();
            values[..order.len()].copy_from_slice(&moved);
        }
        apply(&mut self.member, order);
        apply(&mut self.sample, order);
        for values in self.i_up.iter_mut().chain(&mut self.i_low).chain([&mut self.neg_gradient]) {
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
