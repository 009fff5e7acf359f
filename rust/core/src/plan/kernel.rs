//! The plan of a kernel model's fit: its precision, the store of its kernel values, its solver.

use super::{Forced, Precision, Tile};

/// Up to this many samples everything is in double precision and one working set, so that a kernel
/// gives the same fit whether it is built in, precomputed or a function.
pub const SMALL: usize = 256;
/// Up to this many, plain SMO over all samples beats decomposition, for it computes fewer rows.
pub const MEDIUM: usize = 4064;
/// Beyond this size a working set's values leave the processor's cache, and SMO slows down.
pub const LARGEST_WORKING_SET: usize = 2048;
/// Beyond this many samples, rows that are computed one at a time go to main memory, and their
/// one solve is sooner done by decomposition on all threads.
const MOST_ON_DEMAND: usize = 1600;
/// Single rows are computed fast from samples that fit in this many bytes of the nearer caches.
const NEAR_BYTES: f64 = 256e3;
/// A value that costs more cycles than this is cheaper to store and read back than to recompute.
const EXPENSIVE: f64 = 8.0;
/// The same, when each value is wanted by many solves.
const EXPENSIVE_FOR_MANY: f64 = 1.5;
const MANY_SOLVES: usize = 15;
/// The same, if over this share of the pilot solve's samples are support vectors. They are then too
/// many for one working set, and each is visited many times.
const MODERATE: f64 = 3.7;
const REVISITED: f64 = 0.8;
/// A larger Gram matrix is not worth its memory unless a pilot solve shows a clear gain: it must
/// save this share of the matrix's values, and this many cycles to get and write each entry.
const LARGE_MATRIX_BYTES: f64 = 200e6;
const CLEAR_SHARE: f64 = 0.7;
const ENTRY_CYCLES: f64 = 4.0;
/// The same for a matrix of up to [`MEDIUM`] samples, much of which stays in the last-level cache.
const NEAR_ENTRY_CYCLES: f64 = 2.0;
/// What verifying a solve typically costs, in rows of a double-precision Gram matrix.
const VERIFIED_ROWS: usize = 100;
/// With more solves than this, sparse rows are read so often that even the linear kernel is stored.
const FEW_SOLVES: usize = 4;
/// Rarely do more than this share of a problem's variables move.
const ROWS_WANTED: f64 = 0.6;
/// The share of support vectors typically falls as this power of the samples, and each costs this
/// many rows, counting those of variables that move and come back.
const SUPPORT_DECAY: f64 = 0.25;
/// A regression's hardly falls, since noise keeps targets outside the tube.
const REGRESSION_DECAY: f64 = 0.05;
const ROWS_PER_SUPPORT: f64 = 1.4;
/// A share above this has not begun to fall, as on text and embeddings, where it stays high.
const SATURATED: f64 = 0.95;
/// The working set of a solve that streams rows. They stay in the last-level cache for its update.
const STREAMED_SET: usize = 192;
/// How often a solve puts each variable in a working set, to be on the safe side.
const VISITS: f64 = 5.0;
/// SMO iterations after which a problem counts as slow.
const SMO_BUDGET: u64 = 50_000;

/// Where kernel values come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    Recomputed,
    /// Each problem caches rows of its own.
    RowCache,
    /// One Gram matrix serves all class pairs, folds and values of C.
    Matrix(Precision),
    /// The caller's Gram matrix.
    Precomputed,
    /// Only the working set's values are computed. A plugin collapses each update of the gradient.
    Expanded,
}

/// The cost of an update of the gradient, if plugins collapse their part of it.
#[derive(Clone, Copy)]
pub struct Expansion {
    /// For those parts, however many variables moved.
    pub cycles: f64,
    /// Cycles for one value of the other parts.
    pub rest: f64,
}

/// How SMO meets the kernel values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// Each working set's values are gathered before it is solved.
    Decomposition,
    /// One working set holds every variable, and gets each row when a pair first needs it.
    RowsOnDemand,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Solver {
    Smo,
    /// For the linear kernel: Newton's method in the weights.
    Primal,
    /// The first, and the second if that stalls or takes more iterations than this.
    SmoThenPrimal(u64),
}

/// The size of a fit, and the kind of its kernel.
#[derive(Clone, Copy)]
pub struct Shape {
    pub samples: usize,
    /// Class pairs times folds.
    pub problems: usize,
    pub largest_problem: usize,
    /// How many formulations each problem is solved for, and how many solves each sample is in.
    pub path: usize,
    pub solves_per_sample: usize,
    /// How many solves want the same pair's values: folds times formulations.
    pub repeats: usize,
    /// The sum of the problems' squared sizes.
    pub values: f64,
    pub is_regression: bool,
    pub expansion: Option<Expansion>,
    pub tile: Tile,
    /// Cycles for one kernel value.
    pub cost: f64,
    /// The number of columns, if the kernel is linear.
    pub linear: Option<usize>,
    /// The lowest that suits the tolerance and the kernel's values.
    pub precision: Precision,
    /// In a pilot solve on [`SMALL`] samples of the largest problem, if the plan asked for one.
    pub support_share: Option<f64>,
}

#[derive(Clone, Copy)]
pub struct Plan {
    /// Of the first solve.
    pub precision: Precision,
    pub tile: Tile,
    pub store: Store,
    /// For the largest problem. The methods of these names give those of the others.
    pub method: Method,
    pub solver: Solver,
    pub threads: usize,
    pub problems_at_once: usize,
    /// Whether a Gram matrix serves a path of formulations. Problems then take turns, so that no
    /// thread is left alone with a whole path, and the matrix's least accurate values are refined.
    pub path_on_matrix: bool,
    /// What one problem may spend on its working set's values, and on cached rows.
    pub subproblem_bytes: usize,
    pub cache_bytes: usize,
    /// Gradient updates are deferred while more samples than this are active.
    pub deferred_above: usize,
    /// Whether the time goes to reading a large Gram matrix of wide rows. Such a kernel is well
    /// conditioned, so small working sets take no more iterations and gather far fewer values.
    streams_rows: bool,
    expanded_set: usize,
    /// The linear kernel's solver for every problem, if it is forced, and its columns.
    linear: Option<(Option<Solver>, usize)>,
}

/// How one solve picks its working sets.
#[derive(Clone, Copy)]
pub struct WorkingSetPlan {
    pub method: Method,
    /// At first, and at most.
    pub size: usize,
    pub largest: usize,
    /// The shares that go to the worst violators, and at most to the last set's free variables.
    pub worst: f64,
    pub kept: f64,
    /// The worst violators are chosen from this many times as many candidates.
    pub oversampling: usize,
    /// The share of the gap that a subproblem is solved to.
    pub reduction: f64,
    /// The set grows only if the gap does not halve in this many visits to each free variable.
    pub visits: usize,
}

impl Shape {
    /// The precision to ask the kernel for.
    pub fn wanted_precision(samples: usize, tol: f64, forced: &Forced) -> Precision {
        let usual = if samples > SMALL { Precision::for_tol(tol) } else { Precision::Double };
        forced.pick([Precision::Single, Precision::Double]).unwrap_or(usual)
    }

    fn is_medium(&self) -> bool {
        (SMALL + 1..=MEDIUM).contains(&self.largest_problem)
    }

    /// The linear kernel's gradient updates go by way of the weights, and need no values.
    fn value_cost(&self) -> f64 {
        let shared = !self.tile.is_dense() && self.solves_per_sample > FEW_SOLVES;
        let by_weights = self.linear.is_some() && self.largest_problem > 4 * SMALL;
        if by_weights && !shared { 0.0 } else { self.cost }
    }

    fn matrix_bytes(&self, precision: Precision) -> f64 {
        (self.samples as f64).powi(2) * precision.bytes() as f64
    }

    /// Each solve verifies its gap on a few rows in double precision. Enough solves would compute
    /// more such values than the whole matrix has.
    fn matrix_precision(&self, budget: f64) -> Precision {
        let fits = self.matrix_bytes(Precision::Double) <= 0.9 * budget;
        let often = self.path > 1 && VERIFIED_ROWS * self.solves_per_sample > self.samples;
        let doubles = often && self.value_cost() > EXPENSIVE && fits;
        if doubles { Precision::Double } else { self.precision }
    }

    /// Rounds fall as the 0.8th power of the working set, so at its best size the values cost two
    /// thirds as much as the update of the gradient.
    fn expanded_set(&self) -> usize {
        let size = self.expansion.map_or(0.0, |own| (1.33 * own.cycles / self.cost).sqrt());
        (size as usize).next_multiple_of(32).clamp(128, 1024)
    }

    fn expansion_pays(&self, budget: f64) -> bool {
        let Some(Expansion { cycles, rest }) = self.expansion else { return false };
        let (size, samples) = (self.expanded_set() as f64, self.samples as f64);
        let visit = 0.5 * size * self.cost + cycles / size + 0.5 * samples * rest;
        // Without a matrix, a solve computes about twice as many values, and each solve anew.
        let share = if self.matrix_bytes(self.precision) < 0.95 * budget {
            0.5
        } else {
            self.repeats as f64
        };
        VISITS * visit * (self.solves_per_sample as f64) < share * samples * self.cost
    }

    /// Whether one solve gains by keeping its rows. `None` if that takes a pilot solve to tell.
    fn keeps_rows(&self, budget: f64) -> Option<bool> {
        let cost = self.value_cost();
        let fits = self.matrix_bytes(self.precision) < budget;
        Some(match () {
            () if cost > EXPENSIVE => true,
            () if cost <= MODERATE || !fits => false,
            // Recomputing shares well among threads, which does not help problems that have one each.
            () if self.largest_problem <= MEDIUM => self.problems > 1,
            () => self.support_share? > REVISITED,
        })
    }

    /// Whether a Gram matrix fits and pays. `None` if that takes a pilot solve to tell.
    fn matrix_pays(&self, budget: f64) -> Option<bool> {
        let (bytes, cost) = (self.matrix_bytes(self.matrix_precision(budget)), self.value_cost());
        let entries = (self.samples as f64).powi(2);
        // Sparse rows, plugins and functions are slow to compute a few rows at a time.
        let once = !self.is_medium() && self.solves_per_sample == 1;
        let by_rows = self.tile.is_dense() || (self.tile.is_sparse() && once);
        // The share of the problems' values that would be computed without it.
        let growth = self.largest_problem as f64 / SMALL as f64;
        let decay = if self.is_regression { REGRESSION_DECAY } else { SUPPORT_DECAY };
        let wanted = |share| match share {
            SATURATED.. => 1.0,
            _ => ROWS_PER_SUPPORT * share * growth.powf(-decay),
        };
        let wanted = if growth <= 1.0 { Some(1.0) } else { self.support_share.map(wanted) };
        Some(match () {
            () if bytes > 0.95 * budget || self.tile == Tile::Precomputed => false,
            () if self.solves_per_sample >= MANY_SOLVES && cost > EXPENSIVE => true,
            () if bytes > LARGE_MATRIX_BYTES => {
                let saved = || Some(wanted? * self.values * self.path as f64 * cost);
                cost > EXPENSIVE && saved()? > entries * (CLEAR_SHARE * cost + ENTRY_CYCLES)
            }
            // Classes share only the values within each, and dense rows recompute those cheaply.
            () if self.solves_per_sample >= MANY_SOLVES
                && (self.repeats > 1 || !self.tile.is_dense()) =>
            {
                cost > EXPENSIVE_FOR_MANY
            }
            () if cost <= EXPENSIVE => {
                let entry = if self.samples <= MEDIUM { NEAR_ENTRY_CYCLES } else { ENTRY_CYCLES };
                let most = self.values * cost / (entries * entry);
                growth > 1.0 && most > ROWS_PER_SUPPORT && wanted? * most > 1.0
            }
            // By symmetry, the matrix takes half of its values.
            () if by_rows => wanted? * self.values > 0.5 * entries,
            () => true,
        })
    }

    /// The bytes that may go to a copy of the rows in double precision. Each solve's verification
    /// reads its support vectors so, and so does each of the linear kernel's gradient updates.
    pub fn room_for_copy(&self, budget: f64) -> f64 {
        let often = self.solves_per_sample > FEW_SOLVES || self.linear.is_some();
        if often { 0.05 * budget } else { 0.0 }
    }

    pub fn wants_pilot(&self, budget: f64) -> bool {
        let is_open = self.matrix_pays(budget).is_none() || self.keeps_rows(budget).is_none();
        !self.expansion_pays(budget) && is_open
    }
}

impl Plan {
    /// `budget` is the bytes for kernel values.
    pub fn new(shape: &Shape, budget: f64, threads: usize, forced: &Forced) -> Self {
        let (largest, cost) = (shape.largest_problem, shape.value_cost());
        let narrow =
            shape.tile.is_dense() && cost > 0.0 && 64.0 * cost * (largest as f64) < NEAR_BYTES;
        let keeps_rows = shape.keeps_rows(budget) == Some(true);
        let caches = keeps_rows && largest > SMALL && shape.linear.is_none();
        let matrix = Store::Matrix(shape.matrix_precision(budget));
        let usual = match () {
            () if shape.tile == Tile::Precomputed => Store::Precomputed,
            () if shape.expansion_pays(budget) && !forced.has("Matrix") => Store::Expanded,
            () if forced.has("Matrix") || shape.matrix_pays(budget) == Some(true) => matrix,
            () if caches && !(shape.is_medium() && narrow) => Store::RowCache,
            () => Store::Recomputed,
        };
        let store =
            forced.pick([Store::Recomputed, Store::RowCache, Store::Expanded]).unwrap_or(usual);
        let at_hand = match store {
            Store::Recomputed => {
                let repays = largest <= MOST_ON_DEMAND || shape.repeats > 1;
                (narrow && repays) || forced.has("RowsOnDemand")
            }
            other => !matches!(other, Store::RowCache | Store::Expanded),
        };
        let on_demand = shape.is_medium() && at_hand && !forced.has("Decomposition");

        let left = budget
            - if store == matrix {
                shape.matrix_bytes(shape.matrix_precision(budget))
            } else {
                0.0
            };
        let square = |side: usize| (side as f64).powi(2) * shape.precision.bytes() as f64;
        let side = match () {
            () if on_demand && shape.problems == 1 => 2 * largest,
            () if on_demand && shape.path > 1 => largest + 32,
            () => (2 * largest).min(LARGEST_WORKING_SET),
        };
        let subproblem =
            square(side).min(left * if store == Store::RowCache { 0.05 } else { 0.25 });
        // Several problems share the budget, so each gets what it will probably use.
        let crowded = shape.problems > 1 && 8.0 * square(largest) > left;
        let rows =
            (square(largest) * if crowded { ROWS_WANTED } else { 1.0 }).min(left - subproblem);
        let cache = match store {
            Store::RowCache => rows,
            // The last working set's values, and the new ones on their way to their slots.
            Store::Expanded => 2.0 * subproblem,
            _ => 0.0,
        };
        let streams_rows = store == matrix && !on_demand && keeps_rows;
        let plan = Self {
            precision: shape.precision,
            tile: shape.tile,
            store,
            method: if on_demand { Method::RowsOnDemand } else { Method::Decomposition },
            solver: Solver::Smo,
            threads,
            problems_at_once: ((left / (subproblem + cache)) as usize).clamp(1, threads),
            path_on_matrix: store == matrix && shape.path > 1,
            subproblem_bytes: subproblem as usize,
            cache_bytes: cache as usize,
            deferred_above: if forced.has("Deferred") { SMALL } else { 2 * LARGEST_WORKING_SET },
            streams_rows,
            expanded_set: shape.expanded_set(),
            linear: shape
                .linear
                .map(|columns| (forced.pick([Solver::Smo, Solver::Primal]), columns)),
        };
        Self { solver: plan.solver(largest, false), ..plan }
    }

    /// For the pilot solve of a fit of this `shape`.
    pub fn for_pilot(shape: &Shape) -> Self {
        let small = Shape { samples: SMALL, largest_problem: SMALL, ..*shape };
        Self::new(&small, 1.0, 1, &Forced::default())
    }

    /// A matrix in a lower precision is no use to a solve in a higher one.
    pub fn store(&self, precision: Precision) -> Store {
        match self.store {
            Store::Matrix(own) if own < precision => Store::Recomputed,
            other => other,
        }
    }

    /// For a problem of so many samples.
    pub fn method(&self, samples: usize, precision: Precision) -> Method {
        let at_hand = self.tile.is_dense() || self.store(precision) == self.store;
        if samples > SMALL && at_hand { self.method } else { Method::Decomposition }
    }

    /// For a problem of so many samples, if its formulation has a primal solver. SMO goes first
    /// where it must agree with other kernels, or if its iterations are `counted` by the caller.
    pub fn solver(&self, samples: usize, counted: bool) -> Solver {
        match self.linear {
            None => Solver::Smo,
            Some((Some(forced), _)) => forced,
            _ if samples <= SMALL => Solver::SmoThenPrimal(SMO_BUDGET),
            // A Newton step costs the square of the columns for each row.
            Some((_, columns)) if columns * 8 > samples || columns > 400 => {
                Solver::SmoThenPrimal(20 * SMO_BUDGET + 200 * samples as u64)
            }
            _ if counted => Solver::SmoThenPrimal(SMO_BUDGET),
            _ => Solver::Primal,
        }
    }

    /// The SMO iterations that a solve may take to stand in for one that stalled.
    pub fn fallback_budget(samples: usize) -> u64 {
        SMO_BUDGET + 100 * samples as u64
    }

    /// Whether some samples take their gradient update during the next subproblem. That needs a
    /// product with them to cost only their share, but stored rows are read whole.
    pub fn defers(&self, active: usize, precision: Precision) -> bool {
        let computed = self.store(precision) == Store::Recomputed && self.linear.is_none();
        computed && active > self.deferred_above
    }

    /// With cheap values, large and varied working sets make the fewest rounds. With cached rows,
    /// each new variable costs a row, so the sets are small and keep to those that will need one.
    pub fn working_set(
        &self,
        samples: usize,
        variables: usize,
        precision: Precision,
    ) -> WorkingSetPlan {
        let room = (self.subproblem_bytes / precision.bytes()).isqrt();
        let (largest, root) = (room.clamp(128, LARGEST_WORKING_SET) / 32 * 32, samples.isqrt());
        let (size, worst, kept, visits) = match self.store {
            Store::RowCache => ((2 * root).next_multiple_of(32).clamp(128, 1024), 0.4, 0.5, 4),
            Store::Expanded => (self.expanded_set, 0.65, 0.35, 8),
            _ if self.streams_rows => (STREAMED_SET, 0.5, 0.15, 8),
            _ => ((6 * root).next_multiple_of(32).clamp(640, 1024), 0.25, 0.3, 0),
        };
        let largest = if self.store == Store::Expanded { largest.min(4 * size) } else { largest };
        let size = if samples <= SMALL { variables } else { size.min(largest) };
        WorkingSetPlan {
            method: self.method(samples, precision),
            size,
            largest,
            worst,
            kept,
            // Where a round is dear whatever moves, it pays to take the very worst.
            oversampling: if self.store == Store::Expanded { 4 } else { 1 },
            // A streamed row costs far more than its share of a round, so small steps are left out.
            reduction: if self.streams_rows { 0.4 } else { 0.1 },
            visits,
        }
    }

    /// Whether to shrink after so many `updates`. Part of a streamed row takes as long to read as all
    /// of it, and would be read again for the shrunk samples, so that waits for a hard problem.
    pub fn shrinks(&self, samples: usize, updates: u64) -> bool {
        !self.streams_rows || updates > 4 * samples as u64
    }

    /// The multiple of the tolerance at which shrunk samples are first looked at, before much is
    /// built on a wrong guess. Reconstructing their gradient empties a row cache, so that waits.
    pub fn first_reconstruction(&self) -> f64 {
        if self.store == Store::RowCache { 1.0 } else { 100.0 }
    }

    /// Whether the shrunk samples' gradient comes from all of β in one product, and not from the steps
    /// that each batch has missed. An expansion costs much the same for any number of terms.
    pub fn reconstructs_anew(&self) -> bool {
        self.store == Store::Expanded
    }

    /// Whether reading the Gram matrix in place is worth so many slots for so many variables.
    pub fn reads_in_place(slots: usize, variables: usize) -> bool {
        slots <= (1.4 * variables as f64) as usize + 64
    }
}

impl std::fmt::Display for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { precision, tile, store, method, solver, threads, problems_at_once, .. } = self;
        write!(f, "precision={precision:?} tile={tile:?} store={store:?} method={method:?} ")?;
        write!(f, "solver={solver:?} threads={threads} problems_at_once={problems_at_once}")
    }
}
