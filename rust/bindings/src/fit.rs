//! Fits kernel models.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use oxsvm_core::data::Indicator;
use oxsvm_core::model::Coefficients;
use oxsvm_core::train::{
    self, Calibration, Fitted, Formulation, Options, Settings, Split, TrainingSet,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::{Control, stop_name, to_python};
use crate::gram::GramArg;

type Numbers<'py> = PyReadonlyArray1<'py, u32>;
type Floats<'py> = PyReadonlyArray1<'py, f64>;

#[derive(FromPyObject)]
pub struct CoefficientsArg<'py> {
    support: Numbers<'py>,
    counts: Numbers<'py>,
    values: PyReadonlyArray2<'py, f64>,
    intercepts: Floats<'py>,
}

impl CoefficientsArg<'_> {
    pub fn view(&self) -> PyResult<Coefficients<'_>> {
        let (support, counts) = (self.support.as_slice()?, self.counts.as_slice()?);
        Coefficients::new(support, counts, self.values.as_slice()?, self.intercepts.as_slice()?)
            .map_err(to_python)
    }
}

#[derive(FromPyObject)]
pub struct IndicatorArg<'py> {
    starts: PyReadonlyArray1<'py, usize>,
    rows: Numbers<'py>,
    factors: PyReadonlyArray2<'py, f64>,
}

impl IndicatorArg<'_> {
    pub fn view(&self) -> PyResult<Indicator<'_>> {
        let (starts, rows) = (self.starts.as_slice()?, self.rows.as_slice()?);
        Ok(Indicator { starts, rows, factors: self.factors.as_slice()? })
    }
}

#[derive(FromPyObject)]
struct SplitArg<'py> {
    train: Numbers<'py>,
    test: Numbers<'py>,
}

#[derive(FromPyObject)]
struct CalibrationArg<'py> {
    splits: Vec<SplitArg<'py>>,
    seed: u64,
}

impl CalibrationArg<'_> {
    fn view(&self) -> PyResult<Calibration<'_>> {
        let splits = self.splits.iter();
        let splits =
            splits.map(|s| Ok(Split { train: s.train.as_slice()?, test: s.test.as_slice()? }));
        Ok(Calibration { splits: splits.collect::<PyResult<_>>()?, seed: self.seed })
    }
}

#[derive(FromPyObject)]
pub struct TrainingSetArg<'py> {
    classes: Vec<Numbers<'py>>,
    weights: Floats<'py>,
    targets: Floats<'py>,
    outputs: usize,
    quantiles: Floats<'py>,
    labels: Option<IndicatorArg<'py>>,
    factors: Floats<'py>,
    held_out: Numbers<'py>,
    start: Option<CoefficientsArg<'py>>,
    calibration: Option<CalibrationArg<'py>>,
}

impl TrainingSetArg<'_> {
    fn view(&self) -> PyResult<TrainingSet<'_>> {
        Ok(TrainingSet {
            classes: self.classes.iter().map(|class| class.as_slice()).collect::<Result<_, _>>()?,
            weights: self.weights.as_slice()?,
            targets: self.targets.as_slice()?,
            outputs: self.outputs,
            quantiles: self.quantiles.as_slice()?,
            labels: self.labels.as_ref().map(IndicatorArg::view).transpose()?,
            factors: self.factors.as_slice()?,
            held_out: self.held_out.as_slice()?,
            start: self.start.as_ref().map(CoefficientsArg::view).transpose()?,
            calibration: self.calibration.as_ref().map(CalibrationArg::view).transpose()?,
        })
    }
}

#[derive(FromPyObject)]
pub struct FormulationArg {
    name: String,
    c: f64,
    nu: f64,
    epsilon: f64,
}

impl FormulationArg {
    fn get(&self) -> PyResult<Formulation> {
        let Self { c, nu, epsilon, .. } = *self;
        Ok(match self.name.as_str() {
            "hinge" => Formulation::Svc { c, squared: false },
            "squared_hinge" => Formulation::Svc { c, squared: true },
            "nu_svc" => Formulation::NuSvc { nu },
            "epsilon_svr" => Formulation::Svr { c, epsilon, quantile: 0.5 },
            "nu_svr" => Formulation::NuSvr { c, nu },
            "one_class" => Formulation::OneClass { nu },
            name => return Err(PyValueError::new_err(format!("No formulation named {name}."))),
        })
    }
}

#[derive(FromPyObject)]
pub struct OptionsArg {
    tol: f64,
    shrinking: bool,
    max_updates: u64,
    cache_bytes: f64,
    convex: bool,
    all_weights: bool,
}

#[pyfunction]
pub fn fit<'py>(
    py: Python<'py>,
    gram: GramArg,
    sets: Vec<TrainingSetArg>,
    path: Vec<FormulationArg>,
    options: OptionsArg,
    control: Control,
) -> PyResult<Vec<Vec<FittedFields<'py>>>> {
    let OptionsArg { tol, shrinking, max_updates, cache_bytes, convex, all_weights } = options;
    let (settings, forced) = (Settings { tol, shrinking, max_updates }, control.forced());
    let options = Options { settings, cache_bytes, convex, all_weights, forced };
    let gram = gram.view()?;
    let sets: Vec<_> = sets.iter().map(TrainingSetArg::view).collect::<PyResult<_>>()?;
    let path: Vec<_> = path.iter().map(FormulationArg::get).collect::<PyResult<_>>()?;
    let fitted = control.run(py, |run| train::fit(&gram, &sets, &path, &options, run))?;
    let convert =
        |models: Vec<Fitted>| models.into_iter().map(|m| FittedFields::new(py, m)).collect();
    Ok(fitted.into_iter().map(convert).collect())
}

type Array<'py, T> = Bound<'py, PyArray1<T>>;

/// The keyword arguments of Python's `Fitted`.
#[derive(IntoPyObject)]
pub struct FittedFields<'py> {
    support: Array<'py, u32>,
    counts: Array<'py, u32>,
    coefficients: Array<'py, f64>,
    intercepts: Array<'py, f64>,
    margins: Array<'py, f64>,
    updates: Array<'py, u64>,
    sigmoids: Array<'py, f64>,
    held_out: Array<'py, f64>,
    weighted: Array<'py, u32>,
    weights: (Array<'py, f64>, Array<'py, u32>, Array<'py, usize>),
    gap: f64,
    stop: &'static str,
}

impl<'py> FittedFields<'py> {
    fn new(py: Python<'py>, Fitted { support, counts, coefficients, by_pair }: Fitted) -> Self {
        let (values, columns, starts) = by_pair.weights.into_parts();
        Self {
            support: support.into_pyarray(py),
            counts: counts.into_pyarray(py),
            coefficients: coefficients.into_pyarray(py),
            intercepts: by_pair.intercepts.into_pyarray(py),
            margins: by_pair.margins.into_pyarray(py),
            updates: by_pair.updates.into_pyarray(py),
            sigmoids: by_pair.sigmoids.into_pyarray(py),
            held_out: by_pair.held_out.into_pyarray(py),
            weighted: by_pair.weighted.into_pyarray(py),
            weights: (values.into_pyarray(py), columns.into_pyarray(py), starts.into_pyarray(py)),
            gap: by_pair.gap,
            stop: stop_name(by_pair.stop),
        }
    }
}
