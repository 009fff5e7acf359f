//! What the kernels that compare strings directly have in common: storage, panels, normalising.

use oxsvm_plugin::{Input, Kernel, Param, Params, Samples};
use oxsvm_simd::Real;

use crate::normaliser;

/// Strings in a panel: a multiple of every vector's lanes.
const PANEL: usize = 64;

/// An unnormalised kernel.
pub trait Pairwise: Sized + Send + Sync + 'static {
    const NAME: &'static str;
    const DOC: &'static str;
    const PARAMS: &'static [Param];

    fn new(params: &Params) -> Result<Self, String>;

    /// Writes the block over zeros, row by row, with about the precision of `T`. `columns` come
    /// shortest first.
    fn compare<T: Real>(&self, rows: &[&[u32]], columns: &[&[u32]], out: &mut [f64]);

    /// Cycles for two strings of this length.
    fn cost(&self, length: f64) -> f64;

    fn is_psd(&self) -> bool {
        true
    }

    /// What a symbol is compared as.
    fn canonical(&self, symbol: u32) -> u32 {
        symbol
    }
}

/// Lays `strings` side by side: `lanes` entries for each position up to the longest's end.
pub fn interleave<T: Copy>(
    strings: &[&[u32]],
    lanes: usize,
    padding: T,
    convert: impl Fn(u32) -> T,
) -> Vec<T> {
    let mut panel =
        vec![padding; lanes * strings.iter().map(|string| string.len()).max().unwrap_or(0)];
    for (lane, string) in strings.iter().enumerate() {
        panel
            .chunks_exact_mut(lanes)
            .zip(*string)
            .for_each(|(line, &symbol)| line[lane] = convert(symbol));
    }
    panel
}

pub struct Normalised<P> {
    kernel: P,
    normalize: bool,
}

pub struct Sequences {
    strings: Vec<Vec<u32>>,
    scales: Vec<f64>,
}

impl<P: Pairwise> Normalised<P> {
    fn block<T: Real>(
        &self,
        a: &Sequences,
        rows: &[u32],
        b: &Sequences,
        columns: &[u32],
        out: &mut [T],
    ) {
        let left: Vec<&[u32]> = rows.iter().map(|&row| &a.strings[row as usize][..]).collect();
        // A panel takes as long as its longest string, so like lengths go together.
        let mut order: Vec<usize> = (0..columns.len()).collect();
        order.sort_by_key(|&j| b.strings[columns[j] as usize].len());
        for panel in order.chunks(PANEL) {
            let right: Vec<&[u32]> =
                panel.iter().map(|&j| &b.strings[columns[j] as usize][..]).collect();
            let mut values = vec![0.0; rows.len() * panel.len()];
            self.kernel.compare::<T>(&left, &right, &mut values);
            for ((line, values), &row) in
                out.chunks_mut(columns.len()).zip(values.chunks(panel.len())).zip(rows)
            {
                for (&j, value) in panel.iter().zip(values) {
                    line[j] =
                        T::of(value * (a.scales[row as usize] * b.scales[columns[j] as usize]));
                }
            }
        }
    }
}

impl<P: Pairwise> Kernel for Normalised<P> {
    const NAME: &str = P::NAME;
    const DOC: &str = P::DOC;
    const INPUT: Input = Input::Strings;
    const PARAMS: &[Param] = P::PARAMS;
    type Data = Sequences;

    fn new(params: &Params) -> Result<Self, String> {
        Ok(Self { kernel: P::new(params)?, normalize: params.flag("normalize") })
    }

    fn prepare(&self, samples: Samples, _: Option<&Sequences>) -> Result<Sequences, String> {
        let canonical =
            |string: &[u32]| string.iter().map(|&symbol| self.kernel.canonical(symbol)).collect();
        let strings: Vec<Vec<u32>> = samples.strings()?.iter().map(canonical).collect();
        let scale = |(i, string): (usize, &Vec<u32>)| {
            let mut own = [f64::from(!self.normalize)];
            if self.normalize {
                self.kernel.compare::<f64>(&[string], &[string], &mut own);
            }
            own[0]
                .is_finite()
                .then(|| normaliser(own[0]))
                .ok_or(format!("the value for string {i} overflows"))
        };
        let scales = strings.iter().enumerate().map(scale).collect::<Result<_, _>>()?;
        Ok(Sequences { strings, scales })
    }

    fn fill(&self, a: &Sequences, rows: &[u32], b: &Sequences, columns: &[u32], out: &mut [f64]) {
        self.block(a, rows, b, columns, out);
    }

    fn fill_single(
        &self,
        a: &Sequences,
        rows: &[u32],
        b: &Sequences,
        columns: &[u32],
        out: &mut [f32],
    ) {
        self.block(a, rows, b, columns, out);
    }

    fn is_psd(&self) -> bool {
        self.kernel.is_psd()
    }

    fn cost(&self, data: &Sequences) -> f64 {
        let symbols: usize = data.strings.iter().map(Vec::len).sum();
        4.0 + self.kernel.cost(symbols as f64 / data.strings.len().max(1) as f64)
    }
}
