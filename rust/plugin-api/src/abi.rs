//! The types that cross the C boundary.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ops::Deref;

use crate::interrupt::Poll;
use crate::{Input, Param, Samples};

/// Raised whenever a type in this crate gains a variant. Layouts never change, so a host takes
/// every version up to its own.
pub const ABI_VERSION: u32 = 2;

/// The name of the Python capsule that points to a [`Table`].
pub const CAPSULE_NAME: &CStr = c"oxsvm.kernel";

/// A `&[T]` with a fixed layout.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Slice<'a, T> {
    start: *const T,
    len: usize,
    borrow: PhantomData<&'a [T]>,
}

// SAFETY: a `Slice` is a shared reference.
unsafe impl<T: Sync> Send for Slice<'_, T> {}
// SAFETY: a `Slice` is a shared reference.
unsafe impl<T: Sync> Sync for Slice<'_, T> {}

impl<'a, T> Slice<'a, T> {
    pub const fn new(items: &'a [T]) -> Self {
        Self { start: items.as_ptr(), len: items.len(), borrow: PhantomData }
    }

    #[inline(always)]
    pub fn get(&self) -> &'a [T] {
        // SAFETY: the fields came from a slice that lives for 'a.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl<'a> Slice<'a, u8> {
    /// The UTF-8 text that this was made from.
    pub fn text(&self) -> &'a str {
        std::str::from_utf8(self.get()).unwrap_or_default()
    }
}

impl<'a, T> From<&'a [T]> for Slice<'a, T> {
    fn from(items: &'a [T]) -> Self {
        Self::new(items)
    }
}

impl<T> Deref for Slice<'_, T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        self.get()
    }
}

/// A value that the plugin allocated, with the plugin's function to free it.
#[repr(C)]
pub(crate) struct Handle {
    pub value: *mut c_void,
    pub release: unsafe extern "C" fn(*mut c_void),
}

// SAFETY: handles hold only a kernel, its data or a scorer, which `Kernel` makes Send and Sync.
unsafe impl Send for Handle {}
// SAFETY: as for Send.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: `release` was made for `value`, which nothing else owns.
        unsafe { (self.release)(self.value) }
    }
}

/// Where the plugin writes a block. The length is that of the rows times that of the columns.
#[repr(C, u32)]
pub(crate) enum Block {
    Single(*mut f32),
    Double(*mut f64),
}

/// One method call of [`Kernel`](crate::Kernel). An `out` pointer has room for one value a row.
#[repr(C, u32)]
pub(crate) enum Request<'a> {
    New {
        values: Slice<'a, f64>,
    },
    IsPsd,
    Prepare {
        samples: Samples<'a>,
        reference: Option<&'a Handle>,
    },
    Fill {
        a: &'a Handle,
        rows: Slice<'a, u32>,
        b: &'a Handle,
        columns: Slice<'a, u32>,
        out: Block,
    },
    Diagonal {
        data: &'a Handle,
        rows: Slice<'a, u32>,
        out: *mut f64,
    },
    Cost {
        data: &'a Handle,
    },
    ScaleGamma {
        data: &'a Handle,
        weights: Slice<'a, f64>,
    },
    Expand {
        data: &'a Handle,
        coefficients: Slice<'a, f64>,
    },
    Score {
        scorer: &'a Handle,
        data: &'a Handle,
        rows: Slice<'a, u32>,
        out: *mut f64,
    },
    // From version 2.
    Interruptible {
        request: &'a Request<'a>,
        poll: Poll,
    },
    /// `out` has room for two values, and is left alone if there are none.
    ExpansionCost {
        data: &'a Handle,
        out: *mut [f64; 2],
    },
}

#[repr(C, u32)]
pub(crate) enum Reply {
    Nothing,
    Number(f64),
    Value(Handle),
    /// The text is valid for as long as `owner` lives.
    Failure {
        text: Slice<'static, u8>,
        owner: Handle,
    },
    // From version 2.
    Interrupted,
    OutOfMemory,
}

/// What a plugin's capsule points to. `version` stays first in every release.
#[repr(C)]
pub struct Table {
    pub(crate) version: u32,
    pub(crate) input: Input,
    pub(crate) name: Slice<'static, u8>,
    pub(crate) doc: Slice<'static, u8>,
    pub(crate) params: Slice<'static, Param>,
    /// The kernel is absent for `Request::New` alone.
    pub(crate) call: unsafe extern "C" fn(kernel: Option<&Handle>, request: &Request) -> Reply,
}

/// Plugins that are already built hold these numbers.
#[cfg(all(test, target_pointer_width = "64"))]
mod tests {
    use std::mem::offset_of;

    use super::*;
    use crate::Matrix;

    fn tag<T>(value: &T) -> u32 {
        // SAFETY: it is given only `repr(C, u32)` enums, which start with their tag.
        unsafe { *std::ptr::from_ref(value).cast() }
    }

    #[test]
    fn the_table_keeps_its_layout() {
        assert_eq!([offset_of!(Table, version), offset_of!(Table, input)], [0, 4]);
        assert_eq!([offset_of!(Table, name), offset_of!(Table, doc)], [8, 24]);
        assert_eq!([offset_of!(Table, params), offset_of!(Table, call)], [40, 56]);
    }

    #[test]
    fn samples_keep_their_layout() {
        assert_eq!([offset_of!(Slice<u8>, start), offset_of!(Slice<u8>, len)], [0, 8]);
        assert_eq!([offset_of!(Matrix, values), offset_of!(Matrix, layout)], [16, 40]);
        assert_eq!([size_of::<Matrix>(), size_of::<Samples>()], [96, 104]);
    }

    #[test]
    fn requests_and_replies_keep_their_tags_and_sizes() {
        unsafe extern "C" fn keep(_: *mut c_void) {}
        let data = &Handle { value: std::ptr::null_mut(), release: keep };
        let score = Request::Score { scorer: data, data, rows: Slice::new(&[]), out: &mut 0.0 };
        assert_eq!([&Request::IsPsd, &Request::Cost { data }, &score].map(tag), [1, 5, 8]);
        assert_eq!([Reply::Number(0.0), Reply::Interrupted].each_ref().map(tag), [1, 4]);
        assert_eq!([size_of::<Request>(), size_of::<Reply>()], [120, 40]);
    }
}
