//! Why a call failed. Running out of memory unwinds instead: see [`oxsvm_simd::headroom`].

use oxsvm_plugin::Failure;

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
    /// The time ran out, or the run was cancelled by another error, which is then the one reported.
    #[error("The time ran out.")]
    Interrupted,
    /// Raised by the caller's own code, and handed back unchanged.
    #[error(transparent)]
    Caller(Box<dyn std::error::Error + Send + Sync>),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Message(text) => Self::Invalid(text),
            Failure::Interrupted => Self::Interrupted,
            Failure::OutOfMemory => oxsvm_simd::headroom::out_of_memory(),
        }
    }
}
