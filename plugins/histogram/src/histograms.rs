//! Non-negative rows, stored without their zeros.

use oxsvm_plugin::{RowBuffer, Samples, checkpoint};
use oxsvm_simd::{Real, SparseRows, Step};

pub struct Histograms {
    pub rows: SparseRows<f64>,
    /// Each row's sum.
    pub masses: Vec<f64>,
    pub bins: usize,
    /// The original column of each bin, if the reference set uses few of very many.
    kept: Option<Vec<u32>>,
}

impl Histograms {
    pub fn new(samples: Samples, reference: Option<&Self>) -> Result<Self, String> {
        let matrix = samples.vectors()?;
        let own = if reference.is_none() { matrix.few_used_columns() } else { None };
        let kept = reference.map_or(&own, |reference| &reference.kept);
        let (mut rows, mut masses, mut buffer) =
            (SparseRows::default(), Vec::new(), RowBuffer::default());
        for i in 0..matrix.rows {
            let (mut mass, mut negative) = (0.0, None);
            let row = matrix.row(i, &mut buffer);
            rows.reserve(row.values.len());
            checkpoint();
            row.for_each(|column, x| {
                mass += x;
                if x < 0.0 {
                    negative.get_or_insert((column, x));
                } else if x > 0.0
                    && let Ok(bin) = kept
                        .as_ref()
                        .map_or(Ok(column), |kept| kept.binary_search(&(column as u32)))
                {
                    rows.features.push(bin as u32);
                    rows.values.push(x);
                }
            });
            if let Some((column, x)) = negative {
                return Err(format!(
                    "histograms cannot be negative, but row {i}, column {column} is {x}"
                ));
            }
            rows.end_row();
            masses.push(mass);
        }
        Ok(Self { rows, masses, bins: kept.as_ref().map_or(matrix.columns, Vec::len), kept: own })
    }

    pub fn fill<T: Real, F: Step>(
        &self,
        rows: &[u32],
        other: &Self,
        columns: &[u32],
        out: &mut [T],
    ) {
        self.rows.fill::<T, F>(rows, &other.rows, columns, self.bins, out);
    }

    /// The mean number of bins in use.
    pub fn entries(&self) -> f64 {
        self.rows.values.len() as f64 / self.masses.len().max(1) as f64
    }
}
