//! Dense quadratic problems, which both families of solvers meet.

pub mod active_set;
mod cholesky;

pub use cholesky::Cholesky;
