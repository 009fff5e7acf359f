//! The Bray-Curtis similarity of two rows of counts, as an oxsvm plugin.

use oxsvm_plugin::{CAPSULE_NAME, Input, Kernel, Param, Params, RowBuffer, Samples, table};
use oxsvm_simd::prelude::*;
use oxsvm_simd::{Real, SparseRows, Step, vectorized};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

struct BrayCurtis;

/// Only the nonzeros, whether X was dense or sparse.
struct Counts {
    rows: SparseRows<f64>,
    totals: Vec<f64>,
    width: usize,
}

/// One column's term, for a vector of pairs at once. It is compiled for each instruction set.
struct Minimum;

impl Step for Minimum {
    #[inline(always)]
    fn step<S: Simd, V: SimdFloat<S>>(total: V, a: V, b: V) -> V {
        total + a.min(b)
    }
}

fn block<T: Real>(a: &Counts, rows: &[u32], b: &Counts, columns: &[u32], out: &mut [T]) {
    a.rows.fill::<T, Minimum>(rows, &b.rows, columns, b.width, out);
    let others = Vec::from_iter(columns.iter().map(|&column| b.totals[column as usize]));
    // A plain loop in here is vectorised for the best instruction set found at run time.
    vectorized!(|_| for (line, &row) in out.chunks_mut(columns.len().max(1)).zip(rows) {
        let own = a.totals[row as usize];
        for (value, other) in line.iter_mut().zip(&others) {
            *value =
                T::of(if own + other > 0.0 { 2.0 * value.wide() / (own + other) } else { 1.0 });
        }
    });
}

impl Kernel for BrayCurtis {
    const NAME: &str = "bray_curtis";
    const DOC: &str = "2 * sum(min(x, y)) / (sum(x) + sum(y)).";
    const INPUT: Input = Input::Vectors;
    const PARAMS: &[Param] = &[];
    type Data = Counts;

    fn new(_: &Params) -> Result<Self, String> {
        Ok(Self)
    }

    fn prepare(&self, samples: Samples, _: Option<&Counts>) -> Result<Counts, String> {
        let (matrix, mut buffer) = (samples.vectors()?, RowBuffer::default());
        let (mut rows, mut totals) = (SparseRows::default(), Vec::new());
        for i in 0..matrix.rows {
            let row = matrix.row(i, &mut buffer);
            if row.values.iter().any(|&x| x < 0.0) {
                return Err(format!("row {i} has a negative count"));
            }
            row.for_each(|column, x| {
                if x > 0.0 {
                    rows.features.push(column as u32);
                    rows.values.push(x);
                }
            });
            rows.end_row();
            totals.push(row.values.iter().sum());
        }
        Ok(Counts { rows, totals, width: matrix.columns })
    }

    fn fill(&self, a: &Counts, rows: &[u32], b: &Counts, columns: &[u32], out: &mut [f64]) {
        block(a, rows, b, columns, out);
    }

    fn fill_single(&self, a: &Counts, rows: &[u32], b: &Counts, columns: &[u32], out: &mut [f32]) {
        block(a, rows, b, columns, out);
    }

    fn cost(&self, data: &Counts) -> f64 {
        3.0 + 0.12 * data.rows.values.len() as f64 / data.totals.len().max(1) as f64
    }
}

#[pymodule]
fn oxsvm_bray_curtis(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // SAFETY: the table is static.
    let capsule =
        unsafe { PyCapsule::new_with_pointer(module.py(), table::<BrayCurtis>(), CAPSULE_NAME) };
    module.add("kernel", capsule?)
}
