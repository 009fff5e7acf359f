//! The Laplacian kernel, as an oxsvm plugin.

use oxsvm_plugin::{CAPSULE_NAME, Input, Kernel, Kind, Param, Params, RowBuffer, Samples, table};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

struct Laplacian {
    gamma: f64,
}

impl Kernel for Laplacian {
    const NAME: &str = "laplacian";
    const DOC: &str = "exp(-gamma * sum(|x - y|)).";
    const INPUT: Input = Input::Vectors;
    const PARAMS: &[Param] = &[Param::new("gamma", Kind::Real, 1.0, "The factor on the distance.")];
    type Data = Vec<Vec<f64>>;

    fn new(params: &Params) -> Result<Self, String> {
        Ok(Self { gamma: params.real("gamma") })
    }

    fn prepare(&self, samples: Samples, _: Option<&Self::Data>) -> Result<Self::Data, String> {
        let (matrix, mut buffer) = (samples.vectors()?, RowBuffer::default());
        let mut rows = vec![vec![0.0; matrix.columns]; matrix.rows];
        for (i, row) in rows.iter_mut().enumerate() {
            matrix.row(i, &mut buffer).for_each(|column, x| row[column] = x);
        }
        Ok(rows)
    }

    fn fill(&self, a: &Self::Data, rows: &[u32], b: &Self::Data, columns: &[u32], out: &mut [f64]) {
        for (line, &row) in out.chunks_mut(columns.len()).zip(rows) {
            for (value, &column) in line.iter_mut().zip(columns) {
                let pairs = a[row as usize].iter().zip(&b[column as usize]);
                *value = (-self.gamma * pairs.map(|(x, y)| (x - y).abs()).sum::<f64>()).exp();
            }
        }
    }
}

#[pymodule]
fn oxsvm_laplacian(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // SAFETY: the table is static.
    let capsule =
        unsafe { PyCapsule::new_with_pointer(module.py(), table::<Laplacian>(), CAPSULE_NAME) };
    module.add("kernel", capsule?)
}
