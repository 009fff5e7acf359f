//! Support vector machines, free of Python.
//!
//! Data flows one way. A [`kernel::Gram`] binds a kernel to samples; [`fit`] turns each class pair
//! into a dual problem by way of [`formulation`], and the block SMO solver asks the Gram for
//! blocks; [`predict`] evaluates the result. [`linear`] holds the solvers that work on weights.

pub mod fit;
pub mod formulation;
pub mod kernel;
pub mod linear;
pub mod predict;
pub mod run;
pub mod statistics;

mod cache;
mod cholesky;
mod error;
mod face;
mod probability;
mod smo;
mod source;
mod table;

pub use error::{Error, Result};
