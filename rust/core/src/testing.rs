//! What the unit tests share.

use oxsvm_plugin::Matrix;

use crate::Result;
use crate::kernel::{Formula, Gram, Vectors};
use crate::plan::{Forced, Plan, Precision, Shape, Store, Tile};
use crate::runtime::{Run, Threads};
use crate::store::{ErrorBounds, GramMatrix, KernelStore};

pub const COLUMNS: usize = 4;
const GAMMA: f64 = 0.7;

pub fn with_run<R>(work: impl FnOnce(&Run) -> Result<R>) -> R {
    Run::start(Threads::Exactly(1), f64::INFINITY, &|_| Ok(()), None, work).unwrap()
}

pub fn forced(names: &[&str]) -> Forced {
    Forced(names.iter().map(|name| name.to_string()).collect())
}

/// One binary problem on dense rows whose values cost so many cycles.
pub fn shape(samples: usize, cost: f64) -> Shape {
    Shape {
        samples,
        problems: 1,
        largest_problem: samples,
        path: 1,
        solves_per_sample: 1,
        repeats: 1,
        is_regression: false,
        expansion: None,
        values: (samples as f64).powi(2),
        tile: Tile::Dense,
        cost,
        linear: None,
        precision: Precision::Single,
        support_share: None,
    }
}

/// Two classes that overlap.
pub struct Points {
    pub values: Vec<f64>,
    pub signs: Vec<f64>,
    pub samples: Vec<u32>,
}

impl Points {
    pub fn new(count: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let values = Vec::from_iter((0..count * COLUMNS).map(|_| 2.0 * random.f64() - 1.0));
        let signs = values.chunks(COLUMNS).map(|x| (x[0] + x[1] + random.f64() - 0.5).signum());
        Self { signs: signs.collect(), values, samples: (0..count as u32).collect() }
    }

    pub fn matrix(&self) -> Matrix<'_> {
        Matrix::dense(&self.values, self.signs.len(), COLUMNS)
    }

    pub fn row(&self, sample: u32) -> &[f64] {
        &self.values[sample as usize * COLUMNS..][..COLUMNS]
    }

    /// The RBF kernel, by its definition.
    pub fn kernel(&self, a: u32, b: u32) -> f64 {
        let squares = self.row(a).iter().zip(self.row(b)).map(|(x, y)| (x - y).powi(2));
        (-GAMMA * squares.sum::<f64>()).exp()
    }

    pub fn with_store(&self, routes: &[&str], budget: f64, work: impl FnOnce(&KernelStore)) {
        let gram = Gram::Vectors(Vectors::new(Formula::Rbf { gamma: GAMMA }, self.matrix()));
        let (samples, forced) = (&self.samples, forced(routes));
        let precision = Shape::wanted_precision(samples.len(), 1e-3, &forced);
        with_run(|run| {
            let bounds = ErrorBounds::measure(&gram, samples, precision, &forced, run)?;
            let shape = Shape { precision, ..shape(samples.len(), 1.0) };
            let plan = Plan::new(&shape, budget, 1, &forced);
            let matrix = match plan.store {
                Store::Matrix(precision) => Some(GramMatrix::new(&gram, samples, precision, run)?),
                _ => None,
            };
            work(&KernelStore::new(&gram, matrix.as_ref(), plan, &bounds, run));
            Ok(())
        })
    }
}
