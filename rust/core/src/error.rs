//! Why a call failed.

use bytemuck::{Pod, Zeroable};
use oxsvm_simd::Aligned;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The input has no answer. The text names the cause.
    #[error("{0}")]
    Invalid(String),
    #[error(
        "The dual coefficients or intercepts are not finite: the kernel's values overflow. Scale \
         the features, or lower gamma or degree."
    )]
    Overflow,
    #[error("Cannot allocate memory for {0}.")]
    Memory(&'static str),
    /// Another thread failed, or the watcher asked to stop. Its own error is the one reported.
    #[error("The run was cancelled.")]
    Cancelled,
    /// Raised by the caller's own code, and handed back unchanged.
    #[error(transparent)]
    Caller(Box<dyn std::error::Error + Send + Sync>),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<String> for Error {
    fn from(text: String) -> Self {
        Self::Invalid(text)
    }
}

/// A `rows` x `columns` buffer whose size the input decides, and which may be too large.
pub(crate) fn zeros<T: Zeroable>(
    rows: usize,
    columns: usize,
    what: &'static str,
) -> Result<Vec<T>> {
    let len = rows.checked_mul(columns);
    len.and_then(|len| bytemuck::try_zeroed_vec(len).ok()).ok_or(Error::Memory(what))
}

/// [`zeros`], laid out for vector loads.
pub(crate) fn aligned<T: Pod>(
    rows: usize,
    columns: usize,
    what: &'static str,
) -> Result<Aligned<T>> {
    rows.checked_mul(columns).and_then(Aligned::try_zeroed).ok_or(Error::Memory(what))
}
