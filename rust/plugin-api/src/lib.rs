//! Write a kernel for oxsvm in Rust: implement [`Kernel`], and hand [`table`] to Python in a
//! capsule named [`CAPSULE_NAME`].
//!
//! The host owns the threads and the output buffers, and asks for blocks of kernel values by
//! sample index. Only `repr(C)` types cross the boundary, so the plugin and the host may be built
//! by different compilers.

mod abi;
mod export;
mod host;
mod interrupt;
mod kernel;
mod samples;

pub use abi::{ABI_VERSION, CAPSULE_NAME, Slice, Table};
pub use export::table;
pub use host::{Expansion, Failure, Instance, Plugin, Prepared};
pub use interrupt::{checkpoint, interruptible};
pub use kernel::{Input, Kernel, Kind, Param, Params, Scorer};
pub use samples::{Indices, Layout, Matrix, Row, RowBuffer, Samples, Strings, Values};
