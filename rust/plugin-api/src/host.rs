//! The host's side of the C boundary: safe wrappers over a plugin's table.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::abi::{Block, Handle, Reply, Request};
use crate::interrupt::POLL;
use crate::{ABI_VERSION, Input, Param, Samples, Table};

/// Why a plugin gave no answer.
#[derive(Debug, PartialEq)]
pub enum Failure {
    /// It refused or panicked, with this text.
    Message(String),
    Interrupted,
    OutOfMemory,
}

/// A kernel that a plugin offers.
#[derive(Clone, Copy)]
pub struct Plugin(&'static Table);

impl Plugin {
    /// # Safety
    /// `table` must point to a `u32` version that, if it is ours, begins a [`Table`] that lives
    /// for ever.
    pub unsafe fn load(table: NonNull<c_void>) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        match unsafe { *table.cast::<u32>().as_ref() } {
            // SAFETY: the caller's promise.
            1..=ABI_VERSION => Ok(Self(unsafe { table.cast().as_ref() })),
            version => Err(format!(
                "it was built for plugin interface {version}, but this oxsvm has interface \
                 {ABI_VERSION}; rebuild it against this release"
            )),
        }
    }

    pub fn doc(self) -> &'static str {
        self.0.doc.text()
    }

    pub fn input(self) -> Input {
        self.0.input
    }

    pub fn params(self) -> &'static [Param] {
        self.0.params.get()
    }

    /// The kernel with one value for each of [`params`](Self::params).
    pub fn instantiate(self, values: &[f64]) -> Result<Instance, Failure> {
        let kernel = self.call(None, &Request::New { values: values.into() })?.value();
        Ok(Instance { plugin: self, kernel: Arc::new(kernel) })
    }

    fn call(self, kernel: Option<&Handle>, request: &Request) -> Result<Reply, Failure> {
        let poll = POLL.get().filter(|_| self.0.version >= 2);
        let interruptible = poll.map(|poll| Request::Interruptible { request, poll });
        let request = interruptible.as_ref().unwrap_or(request);
        // SAFETY: the wrappers below pair each handle with the instance that made it, and check
        // the length of each output.
        match unsafe { (self.0.call)(kernel, request) } {
            Reply::Failure { text, owner: _alive } => {
                Err(Failure::Message(format!("Kernel '{}': {}.", self.0.name.text(), text.text())))
            }
            Reply::Interrupted => Err(Failure::Interrupted),
            Reply::OutOfMemory => Err(Failure::OutOfMemory),
            reply => Ok(reply),
        }
    }
}

impl Reply {
    fn number(self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(number),
            _ => None,
        }
    }

    fn value(self) -> Handle {
        match self {
            Self::Value(handle) => handle,
            _ => unreachable!("this request gives a value or fails"),
        }
    }
}

/// A kernel with its parameters set.
#[derive(Clone)]
pub struct Instance {
    plugin: Plugin,
    kernel: Arc<Handle>,
}

impl Instance {
    fn call(&self, request: &Request) -> Result<Reply, Failure> {
        self.plugin.call(Some(&self.kernel), request)
    }

    fn own<'a>(&self, prepared: &'a Prepared) -> &'a Handle {
        assert!(Arc::ptr_eq(&self.kernel, &prepared.instance.kernel), "data of another kernel");
        &prepared.data
    }

    pub fn is_psd(&self) -> Result<bool, Failure> {
        Ok(self.call(&Request::IsPsd)?.number() == Some(1.0))
    }

    pub fn prepare(
        &self,
        samples: Samples,
        reference: Option<&Prepared>,
    ) -> Result<Prepared, Failure> {
        let reference = reference.map(|reference| self.own(reference));
        let data = self.call(&Request::Prepare { samples, reference })?.value();
        let cost = self.call(&Request::Cost { data: &data })?.number().unwrap_or_default();
        let mut expansion = [f64::INFINITY; 2];
        if self.plugin.0.version >= 2 && reference.is_none() {
            self.call(&Request::ExpansionCost { data: &data, out: &mut expansion })?;
        }
        let count = match samples {
            Samples::Vectors(matrix) => matrix.rows,
            Samples::Strings(strings) => strings.iter().len(),
        };
        Ok(Prepared { data, count, expansion, cost: cost.max(1.0), instance: self.clone() })
    }
}

/// A data set as a kernel prepared it. The methods are those of [`Kernel`](crate::Kernel).
pub struct Prepared {
    data: Handle,
    pub count: usize,
    /// Cycles to make an [`Expansion`], and for it to score a row. Infinite if they are unknown.
    pub expansion: [f64; 2],
    cost: f64,
    instance: Instance,
}

impl Prepared {
    pub fn cost(&self) -> f64 {
        self.cost
    }

    pub fn fill(
        &self,
        rows: &[u32],
        other: &Self,
        columns: &[u32],
        out: &mut [f64],
    ) -> Result<(), Failure> {
        assert_eq!(out.len(), rows.len() * columns.len());
        self.fill_block(rows, other, columns, Block::Double(out.as_mut_ptr()))
    }

    pub fn fill_single(
        &self,
        rows: &[u32],
        other: &Self,
        columns: &[u32],
        out: &mut [f32],
    ) -> Result<(), Failure> {
        assert_eq!(out.len(), rows.len() * columns.len());
        self.fill_block(rows, other, columns, Block::Single(out.as_mut_ptr()))
    }

    fn fill_block(
        &self,
        rows: &[u32],
        other: &Self,
        columns: &[u32],
        out: Block,
    ) -> Result<(), Failure> {
        let (a, b) = (&self.data, self.instance.own(other));
        let request = Request::Fill { a, rows: rows.into(), b, columns: columns.into(), out };
        self.instance.call(&request).map(drop)
    }

    pub fn diagonal(&self, rows: &[u32]) -> Result<Vec<f64>, Failure> {
        let mut values = vec![0.0; rows.len()];
        let (data, out) = (&self.data, values.as_mut_ptr());
        self.instance.call(&Request::Diagonal { data, rows: rows.into(), out })?;
        Ok(values)
    }

    pub fn scale_gamma(&self, weights: &[f64]) -> Result<Option<f64>, Failure> {
        let request = Request::ScaleGamma { data: &self.data, weights: weights.into() };
        Ok(self.instance.call(&request)?.number())
    }

    pub fn expand(&self, coefficients: &[f64]) -> Result<Option<Expansion>, Failure> {
        let request = Request::Expand { data: &self.data, coefficients: coefficients.into() };
        Ok(match self.instance.call(&request)? {
            Reply::Value(scorer) => Some(Expansion { scorer, instance: self.instance.clone() }),
            _ => None,
        })
    }
}

/// A plugin's [`Scorer`](crate::Scorer).
pub struct Expansion {
    scorer: Handle,
    instance: Instance,
}

impl Expansion {
    pub fn score(&self, data: &Prepared, rows: &[u32]) -> Result<Vec<f64>, Failure> {
        let mut values = vec![0.0; rows.len()];
        let (scorer, data, out) = (&self.scorer, self.instance.own(data), values.as_mut_ptr());
        self.instance.call(&Request::Score { scorer, data, rows: rows.into(), out })?;
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Kernel, Kind, Matrix, Params, RowBuffer, table};

    /// scale * a * b on one column; panics on a negative product.
    struct Product(f64);

    impl Kernel for Product {
        const NAME: &str = "product";
        const DOC: &str = "";
        const INPUT: Input = Input::Vectors;
        const PARAMS: &[Param] = &[Param::new("scale", Kind::Integer, 1.0, "")];
        type Data = Vec<f64>;

        fn new(params: &Params) -> Result<Self, String> {
            Ok(Self(params.count("scale", (1, 9))? as f64))
        }

        fn prepare(&self, samples: Samples, _: Option<&Vec<f64>>) -> Result<Vec<f64>, String> {
            let (matrix, mut buffer) = (samples.vectors()?, RowBuffer::default());
            Ok((0..matrix.rows).map(|i| matrix.row(i, &mut buffer).values[0]).collect())
        }

        fn fill(&self, a: &Vec<f64>, rows: &[u32], b: &Vec<f64>, columns: &[u32], out: &mut [f64]) {
            crate::checkpoint();
            for (i, out) in out.iter_mut().enumerate() {
                let (row, column) = (rows[i / columns.len()], columns[i % columns.len()]);
                *out = self.0 * a[row as usize] * b[column as usize];
                assert!(*out >= 0.0, "negative product");
            }
        }
    }

    #[test]
    fn values_errors_and_panics_cross_the_boundary() {
        // SAFETY: `table` gives a static table.
        let plugin = unsafe { Plugin::load(table::<Product>()) }.unwrap();
        let refusal = plugin.instantiate(&[10.0]).err().unwrap();
        let message = |text: &str| Failure::Message(format!("Kernel 'product': {text}."));
        assert_eq!(refusal, message("scale must be from 1 to 9, got 10"));

        let samples = Samples::Vectors(Matrix::dense(&[1.0, 3.0, -1.0], 3, 1));
        let data = plugin.instantiate(&[2.0]).unwrap().prepare(samples, None).unwrap();
        let mut out = [0.0; 2];
        data.fill_single(&[1], &data, &[0, 1], &mut out).unwrap();
        assert_eq!(out, [6.0, 18.0]);
        assert_eq!(data.diagonal(&[2, 1]).unwrap(), [2.0, 18.0]);
        let panic = data.fill(&[0], &data, &[2], &mut [0.0]).unwrap_err();
        assert_eq!(panic, message("panicked: negative product"));
        let stopped = crate::interruptible(&|| true, || data.diagonal(&[0]));
        assert_eq!(stopped, Err(Failure::Interrupted));
        assert_eq!(crate::interruptible(&|| false, || data.diagonal(&[0])), Ok(vec![2.0]));
    }

    #[test]
    fn another_version_is_refused() {
        static VERSION: u32 = ABI_VERSION + 1;
        // SAFETY: the version is not ours, so nothing after it is read.
        let refusal = unsafe { Plugin::load(NonNull::from(&VERSION).cast()) }.err().unwrap();
        assert!(refusal.contains("rebuild"));
    }
}
