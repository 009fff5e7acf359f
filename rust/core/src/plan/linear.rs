//! The plan of a fit in the weights.

use super::{Forced, MOST_FACTORISED, Precision};

/// A problem is solved almost exactly if both its entries and those of its smaller Gram matrix are
/// fewer than this, since that takes no time.
const TINY: usize = 50_000;
const TINY_TOL: f64 = 1e-10;
/// Outputs that share a pass of coordinate descent: one AVX-512 vector.
const MOST_LANES: usize = 16;
/// Newton's method gains from a few epochs beforehand if it costs more of them than this.
const DEAR_NEWTON: f64 = 15.0;
/// If it costs more than this, coordinate descent is tried whatever is expected of it. Its rate shows
/// in a fraction of the time, and on separable rows it is often many times faster.
const VERY_DEAR_NEWTON: f64 = 80.0;
/// With the L1 penalty and fewer rows than this for each column, a C that is many times the least
/// useful one starts at a few times that, or at a least share of itself.
const SCARCE_ROWS: usize = 8;
const LARGE_EXCESS: f64 = 150.0;
const FIRST_EXCESS: f64 = 30.0;
const LEAST_SHARE: f64 = 1e-4;
/// With fewer rows than this for each weight, one class is often separable from the rest.
const SEPARABLE_ROWS: usize = 30;
/// With C times the rows' squared norm this far above the targets' scale, the margin may be hard on any
/// number of rows.
const HARD: f64 = 1e6;
/// Dense storage with a smaller share of nonzeros is worth compressing.
const SPARSE: f64 = 0.15;
/// Sparse storage with a larger share is worth expanding, which takes at most twice its memory.
const DENSE: f64 = 1.0 / 3.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Solver {
    /// It hands over to Newton's method wherever that would finish sooner.
    CoordinateDescent,
    Newton,
    /// A few epochs rule most rows out of the Hessian, which spares Newton's method its dearest steps.
    DescentThenNewton,
    /// For the L1 penalty.
    ProximalNewton,
}

impl Solver {
    /// Whether it starts with coordinate descent.
    pub fn descends(self) -> bool {
        matches!(self, Self::CoordinateDescent | Self::DescentThenNewton)
    }
}

/// How Newton's method finds its direction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Cholesky,
    ConjugateGradient,
}

/// The rows of a linear problem.
#[derive(Clone, Copy)]
pub struct Rows {
    pub count: usize,
    pub columns: usize,
    /// The mean number stored in a row.
    pub entries: f64,
    pub sparse: bool,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: Rows,
    pub outputs: usize,
    /// The outputs in one problem: 1, or all for Crammer and Singer's loss.
    pub coupled: usize,
    pub squared: bool,
    pub l1: bool,
    /// Whether it starts from an earlier solution.
    pub is_warm: bool,
    /// The mean of the rows' costs, and of their squared norms.
    pub cost: f64,
    pub square: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub solver: Solver,
    pub direction: Direction,
    /// Of coordinate descent's weights.
    pub precision: Precision,
    /// Whether that reads dense rows in single precision, for enough epochs to repay a copy.
    pub reads_single_rows: bool,
    pub threads: usize,
    /// In all, and in one task.
    pub outputs: usize,
    pub outputs_together: usize,
    /// What Newton's method would cost, in epochs of coordinate descent.
    pub newton_epochs: f64,
    /// What a squared loss adds to a typical row's squared norm, in the dual.
    pub ridge: f64,
}

impl Rows {
    /// Cycles to multiply one row by one vector.
    pub fn product_cost(&self) -> f64 {
        15.0 + self.entries * if self.sparse { 2.0 } else { 0.5 }
    }

    /// Whether a row's product with each output's weights beats one with all their lanes.
    pub fn is_wide_and_dense(&self) -> bool {
        !self.sparse && self.columns >= 48
    }

    /// Cycles for one row's outer product.
    pub fn outer_cost(&self) -> f64 {
        30.0 + self.entries.powi(2) * if self.sparse { 0.8 } else { 0.05 }
    }

    /// The tolerance to aim for.
    pub fn tol(&self, asked: f64) -> f64 {
        let few = self.entries * (self.count as f64) < TINY as f64;
        if few && self.columns.min(self.count) <= TINY.isqrt() {
            asked.min(TINY_TOL)
        } else {
            asked
        }
    }

    pub fn direction(&self, coupled: usize, forced: &Forced) -> Direction {
        let fits =
            (self.columns + 1) * coupled <= MOST_FACTORISED && !forced.has("ConjugateGradient");
        if fits { Direction::Cholesky } else { Direction::ConjugateGradient }
    }

    /// Whether Woodbury's identity, with so many `unknowns` from so many `rows`, beats factorising
    /// the Hessian of all the `weights`.
    pub fn suits_woodbury(&self, unknowns: usize, rows: usize, weights: usize) -> bool {
        let cycles = (unknowns as f64).powi(3) / 25.0 + (rows as f64).powi(2) * self.product_cost();
        unknowns > 0 && cycles <= (weights as f64).powi(3) / 50.0
    }

    /// Whether a model with so many `coupled` outputs may fit most rows exactly, given its dual's
    /// relative `curvature`. A smoothing that is narrow too soon then has each Newton step find only a
    /// few more.
    pub fn may_separate(&self, coupled: usize, curvature: f64) -> bool {
        self.count < SEPARABLE_ROWS * self.columns * coupled || curvature > HARD
    }

    /// The share of C to start with for the L1 penalty, given how many times C is above the least
    /// that gives a model. With few rows for the columns and a large C, hardly more rows have a loss
    /// than weights are nonzero, and from a cold start each Newton step soon meets another.
    pub fn first_share_of_cost(&self, excess: impl Fn() -> f64) -> f64 {
        let excess = if self.count < SCARCE_ROWS * self.columns { excess() } else { 1.0 };
        if excess > LARGE_EXCESS { (FIRST_EXCESS / excess).max(LEAST_SHARE) } else { 1.0 }
    }

    /// Whether a lasso on so many `weights` forms its Hessian, and does not work on the columns.
    pub fn suits_lasso_hessian(&self, weights: usize, ill_conditioned: bool) -> bool {
        weights <= MOST_FACTORISED && (ill_conditioned || 20.0 * self.entries > self.columns as f64)
    }
}

/// Whether rows with this share of nonzeros are kept as sparse ones. In between, a copy does not pay.
pub fn stores_sparse(share: f64, columns: usize, is_sparse: bool) -> bool {
    if is_sparse { share < DENSE } else { share < SPARSE && columns >= 32 }
}

impl Shape {
    fn newton_cycles(&self, direction: Direction) -> f64 {
        let (rows, size) =
            (self.rows.count as f64, ((self.rows.columns + 1) * self.coupled) as f64);
        let steps = if self.squared { 8.0 } else { 50.0 };
        let pass = rows * self.rows.product_cost() * self.coupled.div_ceil(4) as f64;
        let hessian = 1.5 * rows * self.rows.outer_cost() * self.coupled.min(8) as f64;
        match direction {
            Direction::Cholesky => hessian + steps * (size.powi(3) / 25.0 + 2.0 * pass),
            Direction::ConjugateGradient => steps * 40.0 * (pass + 4.0 * size),
        }
    }

    fn epoch_cycles(&self) -> f64 {
        let (passes, overhead) = match (self.outputs, self.rows.is_wide_and_dense()) {
            (1, true) => (2.0, 80.0),
            (_, true) => (1.5, 80.0),
            (2.., false) if self.rows.sparse => (1.0, 40.0),
            _ => (3.0, 40.0),
        };
        let products = passes * self.coupled.div_ceil(8) as f64 * self.rows.product_cost();
        self.rows.count as f64 * (products + overhead * self.coupled as f64)
    }

    fn expected_epochs(&self) -> f64 {
        // With more columns than rows the dual is well conditioned whatever the cost.
        let most = if self.rows.count < self.rows.columns { 2.0 } else { f64::INFINITY };
        (10.0 + 10.0 * (self.cost * self.square).min(most)) * if self.squared { 1.0 } else { 4.0 }
    }
}

impl Plan {
    pub fn new(shape: &Shape, tol: f64, threads: usize, forced: &Forced) -> Self {
        let direction = shape.rows.direction(shape.coupled, forced);
        let newton_epochs = shape.newton_cycles(direction) / shape.epoch_cycles();
        let descends = direction != Direction::Cholesky
            || newton_epochs > shape.expected_epochs().min(VERY_DEAR_NEWTON);
        let epochs_are_cheap = newton_epochs > DEAR_NEWTON || shape.outputs >= MOST_LANES / 2;
        let choices = [Solver::CoordinateDescent, Solver::Newton, Solver::DescentThenNewton];
        let solver = match forced.pick(choices) {
            _ if shape.l1 => Solver::ProximalNewton,
            Some(solver) => solver,
            None if descends => Solver::CoordinateDescent,
            None if shape.squared && !shape.is_warm && epochs_are_cheap => {
                Solver::DescentThenNewton
            }
            None => Solver::Newton,
        };
        let groups = shape.outputs.div_ceil(MOST_LANES).next_multiple_of(threads);
        let in_lanes = solver.descends() && shape.coupled == 1;
        let in_vectors = shape.outputs > 1 || shape.rows.is_wide_and_dense();
        let lowest = if in_vectors { Precision::for_tol(tol) } else { Precision::Double };
        let precision = forced.pick([Precision::Double]).unwrap_or(lowest);
        Self {
            solver,
            direction,
            precision,
            reads_single_rows: solver == Solver::CoordinateDescent
                && precision == Precision::Single
                && shape.rows.is_wide_and_dense(),
            threads,
            outputs: shape.outputs,
            outputs_together: if in_lanes { shape.outputs.div_ceil(groups) } else { shape.coupled },
            newton_epochs: if forced.has("CoordinateDescent") {
                f64::INFINITY
            } else {
                newton_epochs
            },
            ridge: if shape.squared { 0.5 / shape.cost } else { 0.0 },
        }
    }
}

impl std::fmt::Display for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { solver, direction, precision, threads, outputs_together, .. } = self;
        write!(f, "solver={solver:?} direction={direction:?} precision={precision:?} ")?;
        write!(f, "threads={threads} outputs_together={outputs_together}")
    }
}
