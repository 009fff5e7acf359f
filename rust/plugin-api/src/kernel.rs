//! The trait that a plugin implements.

use crate::{Samples, Slice};

/// What a kernel's samples are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Input {
    Vectors,
    Strings,
}

/// What Python accepts for a parameter. Every kind reaches the plugin as an `f64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Kind {
    Real,
    Integer,
    Flag,
    /// "auto", "dna" or "symbols". The host resolves "auto" from the training strings, and passes 1
    /// for "dna". It also fills an unset integer named `alphabet_size` beside it.
    Alphabet,
}

/// A parameter of a kernel.
///
/// A real parameter named `gamma` is filled from the estimator when the user leaves it unset.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Param {
    pub name: Slice<'static, u8>,
    pub doc: Slice<'static, u8>,
    pub kind: Kind,
    /// NaN stands for `None`, which the parameter then also accepts.
    pub default: f64,
}

impl Param {
    pub const fn new(name: &'static str, kind: Kind, default: f64, doc: &'static str) -> Self {
        Self { name: Slice::new(name.as_bytes()), doc: Slice::new(doc.as_bytes()), kind, default }
    }
}

/// The values of a kernel's parameters. Asking for an undeclared name panics.
pub struct Params<'a> {
    pub(crate) declared: &'static [Param],
    pub(crate) values: &'a [f64],
}

impl Params<'_> {
    pub fn real(&self, name: &str) -> f64 {
        let position = self.declared.iter().position(|param| param.name.text() == name);
        self.values[position.unwrap_or_else(|| panic!("{name} is not among the kernel's PARAMS"))]
    }

    pub fn flag(&self, name: &str) -> bool {
        self.real(name) != 0.0
    }

    /// An integer in `least..=most`, or `unset` if the user gave `None`.
    pub fn count_or(
        &self,
        name: &str,
        (least, most): (usize, usize),
        unset: usize,
    ) -> Result<usize, String> {
        match self.real(name) {
            value if value.is_nan() => Ok(unset),
            value if (least as f64..=most as f64).contains(&value) => Ok(value as usize),
            value => Err(format!("{name} must be from {least} to {most}, got {value}")),
        }
    }

    /// An integer in `least..=most`.
    pub fn count(&self, name: &str, range: (usize, usize)) -> Result<usize, String> {
        self.count_or(name, range, range.0)
    }
}

/// A weighted sum of kernel functions, in a form that is cheaper to evaluate than its terms.
/// It writes the sum at each of `rows` of the data to `out`.
pub type Scorer<Data> = Box<dyn Fn(&Data, &[u32], &mut [f64]) + Send + Sync>;

/// A kernel function.
///
/// Methods are called from many threads at once, without the GIL. An `Err` becomes a `ValueError`
/// in Python, and so does a panic, with its text. A value must not depend on the block that it is
/// asked in. Long loops should call [`checkpoint`](crate::checkpoint).
pub trait Kernel: Sized + Send + Sync + 'static {
    const NAME: &'static str;
    const DOC: &'static str;
    const INPUT: Input;
    const PARAMS: &'static [Param];

    /// A data set in the form that suits [`fill`](Self::fill).
    type Data: Send + Sync + 'static;

    /// Checks the parameters.
    fn new(params: &Params) -> Result<Self, String>;

    /// Copies what the kernel needs from `samples`.
    ///
    /// `reference` is `None` for samples that will be the columns of blocks (a training set or
    /// support vectors). Other samples are only compared with `reference`, and may share its
    /// vocabulary.
    fn prepare(
        &self,
        samples: Samples,
        reference: Option<&Self::Data>,
    ) -> Result<Self::Data, String>;

    /// Writes K(`a[rows[r]]`, `b[columns[c]]`) to `out[r * columns.len() + c]`.
    fn fill(&self, a: &Self::Data, rows: &[u32], b: &Self::Data, columns: &[u32], out: &mut [f64]);

    /// Writes K(x, x) for each of `rows`.
    fn diagonal(&self, data: &Self::Data, rows: &[u32], out: &mut [f64]) {
        for (&row, out) in rows.iter().zip(out.chunks_mut(1)) {
            self.fill(data, &[row], data, &[row], out);
        }
    }

    /// Whether every Gram matrix is positive semi-definite.
    fn is_psd(&self) -> bool {
        true
    }

    /// Roughly how many processor cycles one value takes. The host sizes its blocks by this, and
    /// decides whether to cache them.
    fn cost(&self, _data: &Self::Data) -> f64 {
        200.0
    }

    /// [`fill`](Self::fill) in single precision, for kernels that are faster that way. Training
    /// uses it, and checks the result in double precision.
    fn fill_single(
        &self,
        a: &Self::Data,
        rows: &[u32],
        b: &Self::Data,
        columns: &[u32],
        out: &mut [f32],
    ) {
        let mut exact = vec![0.0; out.len()];
        self.fill(a, rows, b, columns, &mut exact);
        out.iter_mut().zip(exact).for_each(|(out, value)| *out = value as f32);
    }

    /// The value of `gamma="scale"` for weighted samples. `None` leaves it to the host's rule.
    fn scale_gamma(&self, _data: &Self::Data, _weights: &[f64]) -> Option<f64> {
        None
    }

    /// Roughly how many cycles [`expand`](Self::expand) takes for a few hundred terms, and its result
    /// for one row. With these, training updates its gradient that way wherever it is cheaper.
    fn expansion_cost(&self, _data: &Self::Data) -> Option<[f64; 2]> {
        None
    }

    /// Collapses Σ `coefficients[i]` K(x, `data[i]`) for prediction, if the kernel knows how.
    fn expand(&self, _data: &Self::Data, _coefficients: &[f64]) -> Option<Scorer<Self::Data>> {
        None
    }
}
