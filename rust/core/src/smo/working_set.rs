//! Selects each working set, and says how far to solve its subproblem.

use oxsvm_simd::Real;

use super::shrinking::{Active, Variable};
use super::violation::ViolatingPairs;
use crate::plan::{Method, WorkingSetPlan};

/// A variable further than this share of the gap from violating is unlikely to move soon.
pub const REACH: f64 = 0.25;
/// Rounds in which the gap must halve, or else a set that cannot hold the free variables grows.
const ROUNDS_TO_HALVE: usize = 8;
/// Once the active samples would fill only this many sets, this share of a set may be kept.
const ENDING_SETS: usize = 4;
const KEPT_AT_END: f64 = 0.8;

/// What share of the gap a subproblem is solved to.
pub enum Reduction {
    /// The next working set would undo more than this.
    Partial(f64),
    /// Nothing is left out, so only the subproblem's own precision limits it.
    Whole,
}

impl Reduction {
    pub fn of<T: Real>(&self, gap: f64) -> f64 {
        match self {
            Self::Partial(share) => share * gap,
            Self::Whole => gap * if T::SINGLE { 5e-5 } else { 1e-5 },
        }
    }
}

pub struct WorkingSet {
    /// In order.
    pub variables: Vec<Variable>,
    pub reduction: Reduction,
    pub most_updates: u64,
}

pub struct Selector {
    /// Its size may have grown.
    pub plan: WorkingSetPlan,
    random: fastrand::Rng,
    /// From the last scan.
    worst: Vec<Variable>,
    /// The last working set, youngest first.
    last: Vec<Variable>,
    /// By variable of the dual.
    taken: Vec<bool>,
    rounds: usize,
    /// When growth was last considered.
    earlier_gap: f64,
}

impl Selector {
    pub fn new(active: &Active, plan: WorkingSetPlan) -> Self {
        let (random, taken) = (fastrand::Rng::with_seed(0), vec![false; active.parts.len()]);
        Self {
            plan,
            random,
            worst: vec![],
            last: vec![],
            taken,
            rounds: 0,
            earlier_gap: f64::INFINITY,
        }
    }

    /// Finds the maximal violating pairs, and candidates for the next working set.
    pub fn scan(&mut self, active: &Active) -> ViolatingPairs {
        // A set that holds every variable needs no candidates.
        if active.parts.len() <= self.plan.size {
            return ViolatingPairs::of(active);
        }
        let count = (self.plan.size as f64 * self.plan.worst) as usize / 2 / active.sides();
        let count = count.next_multiple_of(8).max(8);
        ViolatingPairs::scan(active, count * self.plan.oversampling, count, &mut self.worst)
    }

    /// Whether the next set is sure to leave some variables out.
    pub fn is_partial(&self, active: &Active) -> bool {
        let WorkingSetPlan { size, largest, method, .. } = self.plan;
        let most = (2 * active.free.max(size)).min(largest).max(size);
        method == Method::Decomposition && active.len * active.sides() > most
    }

    /// After a scan. `updates` have been made so far.
    pub fn select(
        &mut self,
        active: &Active,
        biases: [f64; 2],
        gap: f64,
        updates: u64,
    ) -> WorkingSet {
        let WorkingSetPlan { size, largest, method, visits, .. } = &mut self.plan;
        self.rounds += 1;
        // At first few variables are free, and the gap stays until most have been visited.
        let to_visit = active.free.max(active.len / 4);
        if self.rounds >= ROUNDS_TO_HALVE.max(*visits * to_visit / *size) {
            self.rounds = 0;
            let slow = gap > 0.5 * std::mem::replace(&mut self.earlier_gap, gap);
            if slow && 2 * active.free > *size {
                *size = (2 * *size).min(*largest).max(*size);
            }
        }
        let (count, on_demand) = (active.len * active.sides(), *method == Method::RowsOnDemand);
        // Free variables that do not fit in one set undo each other's steps from round to round.
        if !on_demand && count > (2 * active.free).min(*largest).max(*size) {
            let polishes = count <= 2 * *size;
            let variables = self.pick(active, biases, REACH * gap);
            let most_updates = if polishes { u64::MAX } else { 3 * variables.len() as u64 };
            let reduction = Reduction::Partial(self.plan.reduction);
            return WorkingSet { variables, reduction, most_updates };
        }
        // A set of everything keeps its rows from round to round, and suits an easy problem. A hard
        // one does better on just the variables that are near violating.
        let hard = on_demand && updates >= active.len as u64;
        let is_near = |&at: &Variable| active.violation(at, biases) >= -REACH * gap;
        let near = hard.then(|| Vec::from_iter(active.variables().filter(is_near)));
        let variables =
            near.filter(|near| 2 * near.len() < count).unwrap_or_else(|| active.everything());
        let most_updates = match on_demand && variables.len() > 2 * active.free {
            true if hard => variables.len() as u64 / 4 + 100 + updates / 8,
            true => active.len as u64,
            false => u64::MAX,
        };
        WorkingSet { variables, reduction: Reduction::Whole, most_updates }
    }

    /// The worst of the last scan, the last set's free variables, and violators drawn at random;
    /// then, if room is left, those within `reach` of violating.
    fn pick(&mut self, active: &Active, biases: [f64; 2], reach: f64) -> Vec<Variable> {
        let size = self.plan.size;
        let mut chosen = Vec::with_capacity(size);
        let mut take = |chosen: &mut Vec<Variable>, at: Variable| {
            if chosen.len() < size && !std::mem::replace(&mut self.taken[active.index(at)], true) {
                chosen.push(at);
            }
        };
        for &at in self.worst.iter().filter(|&&at| active.violation(at, biases) >= 0.0) {
            take(&mut chosen, at);
        }
        // Those that the next set keeps should come from both directions.
        self.random.shuffle(&mut chosen);
        let worst = chosen.len();
        // Near the end, free variables that fit are kept together, so that Newton steps can work.
        let ending = active.free < size && active.len < ENDING_SETS * size;
        let room = (size as f64 * if ending { KEPT_AT_END } else { self.plan.kept }) as usize;
        for &at in self.last.iter().filter(|&&at| active.is_free(at)).take(room) {
            take(&mut chosen, at);
        }
        let kept = chosen.len() - worst;

        let stride = coprime_stride(active.len, &mut self.random);
        let (mut position, mut spare) = (self.random.usize(..active.len), Vec::new());
        for _ in 0..active.len.min(16 * size) {
            position += stride;
            position -= if position >= active.len { active.len } else { 0 };
            for at in (0..active.sides()).map(|side| Variable { side, position }) {
                match active.violation(at, biases) {
                    0.0.. => take(&mut chosen, at),
                    violation if violation > -reach => spare.push(at),
                    _ => {}
                }
            }
            if chosen.len() == size {
                break;
            }
        }
        spare.into_iter().for_each(|at| take(&mut chosen, at));

        chosen.iter().for_each(|&at| self.taken[active.index(at)] = false);
        chosen[worst..].rotate_left(kept);
        self.last.clone_from(&chosen);
        chosen.sort_unstable();
        chosen
    }

    /// Follows the samples to new positions: `moved(position)` is `None` for one that is shrunk.
    pub fn relocate(&mut self, moved: impl Fn(usize) -> Option<usize>) {
        self.last
            .retain_mut(|at| moved(at.position).map(|position| at.position = position).is_some());
    }
}

/// A random step that visits all of `0..len` before it repeats.
fn coprime_stride(len: usize, random: &mut fastrand::Rng) -> usize {
    let coprime = |&stride: &usize| {
        let (mut a, mut b) = (len, stride);
        while b != 0 {
            (a, b) = (b, a % b);
        }
        a == 1
    };
    (len / 4 + random.usize(..=len / 2)..len).find(coprime).unwrap_or(1)
}
