//! Optimises a working set with all other variables fixed: by SMO ([`pairs`]), and by Newton steps
//! on its free variables when SMO is slow ([`newton`]).

mod argmax;
mod layout;
mod newton;
mod newton_schedule;
mod pairs;
mod rows;

use layout::Layout;
use newton_schedule::NewtonSchedule;
use oxsvm_simd::Real;
use pairs::{Outcome, Pairs};
use rows::{RowBuffer, Rows};

use super::problem::Dual;
use super::shrinking::{Active, Move, Variable};
use crate::linalg::active_set::Bounded;
use crate::plan::{MOST_FACTORISED, Method, Precision};
use crate::runtime::Run;
use crate::store::KernelRows;
use crate::{Error, Result};

/// SMO iterations in a round, for each variable. A subproblem that needs more goes on in the next
/// round, after the outer loop has had its say.
const UPDATES_PER_VARIABLE: u64 = 50;
/// Nor does a round go on for more than about this long, an iteration taking a cycle a variable.
const ROUND_CYCLES: u64 = 200_000_000;

/// Its buffers pass from one round to the next.
#[derive(Default)]
pub struct Subproblem<T> {
    pairs: Pairs<T>,
    layout: Layout,
    buffer: RowBuffer<T>,
    /// The variables, by their index in the dual, that the layout and the buffer are for.
    filled: Vec<usize>,
    newton: NewtonSchedule,
}

/// What a subproblem starts from, and should achieve.
pub struct Goal {
    pub biases: [f64; 2],
    pub gap: f64,
    pub target: f64,
    pub most_updates: u64,
    /// Whether the solve has taken many updates already.
    pub hard: bool,
}

/// What it found.
pub struct Proposal {
    pub moves: Vec<Move>,
    /// That of all active samples, if the subproblem knows it.
    pub neg_gradient: Option<Vec<f64>>,
    pub updates: u64,
    pub biases: [f64; 2],
    /// The whole problem's, before these moves.
    pub gap: f64,
}

impl<T: Real> Subproblem<T> {
    /// Readies it for other samples.
    pub fn clear(&mut self) {
        self.filled.clear();
    }

    /// Readies it for another problem on the same samples.
    pub fn begin(&mut self, dual: &Dual) {
        self.newton = NewtonSchedule::default();
        // The buffered rows include the ridge, which may have changed.
        if !dual.ridge.is_empty() {
            self.clear();
        }
    }

    /// `set` is in order.
    pub fn solve(
        &mut self,
        active: &Active,
        set: &[Variable],
        goal: &Goal,
        kernel: &mut KernelRows<T>,
    ) -> Result<Proposal> {
        self.load(active, set, goal, kernel)?;
        let (Self { pairs, layout, buffer, newton, .. }, store) = (self, kernel.store);
        let (positions, mut reader) = (layout.positions(set), None);
        let samples = || Vec::from_iter(positions.iter().map(|&at| active.sample[at as usize]));
        let mut rows = Rows {
            layout,
            buffer,
            in_place: store.in_place().filter(|_| layout.in_place).map(|stored| stored.1),
            fetch: &mut |slot, out| {
                let read = match &reader {
                    Some(read) => read,
                    None => reader.insert(store.reader(&samples())?),
                };
                read(active.sample[positions[slot] as usize], out)?;
                out[slot] += T::of(active.ridge(positions[slot] as usize));
                Ok(())
            },
        };
        let Outcome { updates, shifts, .. } = iterate(pairs, &mut rows, newton, goal, store.run)?;

        let slots = || set.iter().copied().zip(layout.runs.slots.iter().copied());
        let (mut moves, mut steps) = (Vec::with_capacity(set.len()), Vec::with_capacity(set.len()));
        for (at, slot) in
            slots().filter(|&(at, slot)| pairs.variables[slot].value != active.value(at))
        {
            moves.push((at, pairs.variables[slot].value));
            steps.push((slot, pairs.variables[slot].value - active.value(at)));
        }
        let known = covers(active, set) && steps.iter().all(|step| rows.has(step.0));
        let neg_gradient = known.then(|| {
            let (change, mut new) = (rows.product(steps.into_iter()), vec![0.0; active.len]);
            slots().for_each(|(at, slot)| {
                new[at.position] = active.neg_gradient[at.position] - change[slot]
            });
            new
        });
        let biases = [0, 1].map(|group| goal.biases[group] + shifts[group]);
        Ok(Proposal { moves, neg_gradient, updates, biases, gap: goal.gap })
    }

    fn load(
        &mut self,
        active: &Active,
        set: &[Variable],
        goal: &Goal,
        kernel: &mut KernelRows<T>,
    ) -> Result<()> {
        let (dual, indices) = (active.dual, Vec::from_iter(set.iter().map(|&at| active.index(at))));
        if indices != self.filled {
            self.filled.clear();
            self.fill(active, set, kernel)?;
            self.filled = indices;
            // Only a hard solve gains from Newton steps on a part of the free variables.
            let held = set.iter().filter(|&&at| active.is_free(at)).count();
            if !goal.hard && 10 * held < 9 * active.free {
                self.newton.wait_anew();
            }
        }
        let bounded =
            |&v: &usize| Bounded { value: active.parts[v], low: dual.low[v], high: dual.high[v] };
        self.pairs.variables =
            self.layout.scatter(self.filled.iter().map(bounded), Bounded::default());
        let excess = |&Variable { side, position }: &Variable| {
            active.neg_gradient[position] + dual.offset(side) - goal.biases[dual.group(side)]
        };
        self.pairs.load(&self.layout.scatter(set.iter().map(excess), 0.0), goal.gap);
        Ok(())
    }

    /// Lays out a new working set, and readies its rows and its diagonal.
    fn fill(
        &mut self,
        active: &Active,
        set: &[Variable],
        kernel: &mut KernelRows<T>,
    ) -> Result<()> {
        let (store, Self { layout, buffer, pairs, .. }) = (kernel.store, self);
        let matrix =
            store.in_place::<T>().map(|stored| stored.0).filter(|_| active.dual.ridge.is_empty());
        *layout = Layout::new(active, set, matrix);
        let positions = layout.positions(set);
        let samples = Vec::from_iter(positions.iter().map(|&at| active.sample[at as usize]));
        let (size, ridge) = (samples.len(), |slot: usize| active.ridge(positions[slot] as usize));
        let diagonal = pairs.diagonal.scratch(size);
        let on_demand =
            store.plan.method(active.member.len(), Precision::of::<T>()) == Method::RowsOnDemand;
        if let Some(matrix) = matrix.filter(|_| layout.in_place) {
            store.run.note(|| "route: the Gram matrix is read in place".into());
            buffer.refer(samples.iter().map(|&s| matrix.index_of(s)).collect(), matrix.stride());
        } else if on_demand {
            buffer
                .clear(size, (store.plan.subproblem_bytes / size_of::<T>() / size).clamp(16, size));
        } else {
            let values = buffer.all(size);
            // The spare slots at the end, which are most of a tiny problem's, need no values.
            let used = layout.runs.slots.last().map_or(0, |last| last + 1);
            let (lines, spare) = values.split_at_mut(used * size);
            spare.fill(T::default());
            lines.chunks_mut(size).for_each(|line| line[used..].fill(T::default()));
            kernel.fill(&active.sample[..active.len], &positions[..used], lines)?;
            for (slot, value) in values.iter_mut().step_by(size + 1).enumerate() {
                *value += T::of(ridge(slot));
                diagonal[slot] = *value;
            }
        }
        if layout.in_place || on_demand {
            let own = store.diagonal::<T>(&samples)?.into_iter().enumerate();
            own.for_each(|(slot, value)| diagonal[slot] = T::of(value + ridge(slot)));
        }
        diagonal.iter().all(|value| value.wide().is_finite()).then_some(()).ok_or(Error::Overflow)
    }
}

/// Updates pairs, with a Newton step whenever one is due.
fn iterate<T: Real>(
    pairs: &mut Pairs<T>,
    rows: &mut Rows<T>,
    newton: &mut NewtonSchedule,
    goal: &Goal,
    run: &Run,
) -> Result<Outcome> {
    let (size, mut updates) = (pairs.variables.len(), 0);
    let most =
        goal.most_updates.min(UPDATES_PER_VARIABLE * size as u64).min(ROUND_CYCLES / size as u64);
    loop {
        let free = pairs.variables.iter().filter(|variable| variable.is_free()).count();
        let widest = free.min(rows.capacity()).min(MOST_FACTORISED);
        let reach = newton.reach(widest, goal.hard);
        if newton.wait::<T>(reach, size) == 0 {
            run.note(|| "route: active-set Newton step".into());
            newton.count_step(pairs.newton_step(rows, reach, newton.steps)?, reach == widest);
        }
        let budget = newton.wait::<T>(newton.reach(widest, goal.hard), size).min(most - updates);
        let outcome = pairs.update_pairs(goal.target, budget, rows)?;
        updates += outcome.updates;
        newton.count_updates(&outcome);
        run.check()?;
        if outcome.solved || updates == most {
            return Ok(Outcome { updates, ..outcome });
        }
    }
}

/// Whether every active sample has a variable in the `set`.
fn covers(active: &Active, set: &[Variable]) -> bool {
    set.len() >= active.len && {
        let mut covered = vec![false; active.len];
        set.iter().for_each(|at| covered[at.position] = true);
        covered.into_iter().all(|covered| covered)
    }
}
