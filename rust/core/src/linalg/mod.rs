//! Quadratic problems, which both families of solvers meet.

pub mod active_set;
mod cholesky;
mod conjugate_gradient;

pub use cholesky::Cholesky;
pub use conjugate_gradient::conjugate_gradient;
