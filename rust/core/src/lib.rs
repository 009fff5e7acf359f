//! Support vector machines, free of Python.
//!
//! Each module uses only the groups above its own. docs/architecture.md follows a fit through them.

pub mod plan;

mod error;
pub mod runtime;

pub mod data;
mod linalg;

pub mod kernel;
mod store;

pub mod linear;
mod smo;

pub mod model;
pub mod train;

#[cfg(test)]
mod testing;

pub use error::{Error, Result};
