//! Borrowed views of the caller's samples.

use std::ops::Range;

use crate::Slice;

/// A data set, of the kind that the kernel's [`Input`](crate::Input) names.
#[derive(Clone, Copy)]
#[repr(C, u32)]
pub enum Samples<'a> {
    Vectors(Matrix<'a>),
    Strings(Strings<'a>),
}

impl<'a> Samples<'a> {
    pub fn vectors(self) -> Result<Matrix<'a>, String> {
        match self {
            Self::Vectors(matrix) => Ok(matrix),
            Self::Strings(_) => Err("expected numeric vectors, got strings".into()),
        }
    }

    pub fn strings(self) -> Result<Strings<'a>, String> {
        match self {
            Self::Strings(strings) => Ok(strings),
            Self::Vectors(_) => Err("expected strings, got numeric vectors".into()),
        }
    }
}

/// Strings laid end to end, each symbol a code point, a byte or a token's number.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Strings<'a> {
    pub symbols: Slice<'a, u32>,
    /// One more than there are strings.
    pub starts: Slice<'a, u64>,
}

impl<'a> Strings<'a> {
    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a [u32]> + Clone {
        let symbols = self.symbols.get();
        self.starts.get().windows(2).map(move |ends| &symbols[ends[0] as usize..ends[1] as usize])
    }
}

#[derive(Clone, Copy)]
#[repr(C, u32)]
pub enum Values<'a> {
    Single(Slice<'a, f32>),
    Double(Slice<'a, f64>),
}

#[derive(Clone, Copy)]
#[repr(C, u32)]
pub enum Indices<'a> {
    Narrow(Slice<'a, i32>),
    Wide(Slice<'a, i64>),
}

impl Indices<'_> {
    #[inline(always)]
    pub fn at(&self, position: usize) -> usize {
        match self {
            Self::Narrow(indices) => indices[position] as usize,
            Self::Wide(indices) => indices[position] as usize,
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C, u32)]
pub enum Layout<'a> {
    RowMajor,
    ColumnMajor,
    /// Compressed rows, each with increasing column indices.
    Sparse {
        starts: Indices<'a>,
        indices: Indices<'a>,
    },
}

/// A matrix of finite numbers in any storage. [`row`](Self::row) reads them all alike.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Matrix<'a> {
    pub rows: usize,
    pub columns: usize,
    pub values: Values<'a>,
    pub layout: Layout<'a>,
}

/// Where a row is converted when it cannot be borrowed.
#[derive(Default)]
pub struct RowBuffer {
    indices: Vec<u32>,
    values: Vec<f64>,
}

/// One row: every entry, or the stored entries with their columns.
#[derive(Clone, Copy)]
pub struct Row<'a, T = f64> {
    pub indices: Option<&'a [u32]>,
    pub values: &'a [T],
}

impl<T: Copy> Row<'_, T> {
    /// Calls `visit(column, value)` on the stored entries, by increasing column.
    #[inline(always)]
    pub fn for_each(self, mut visit: impl FnMut(usize, T)) {
        match self.indices {
            Some(indices) => {
                indices.iter().zip(self.values).for_each(|(&i, &x)| visit(i as usize, x));
            }
            None => self.values.iter().enumerate().for_each(|(i, &x)| visit(i, x)),
        }
    }
}

impl Row<'_> {
    /// [`Self::for_each`] without the zeros, which it skips many at a time.
    #[inline(always)]
    pub fn for_each_nonzero(self, mut visit: impl FnMut(usize, f64)) {
        let (whole, rest) = self.values.as_chunks::<64>();
        let mut last = [0.0; 64];
        last[..rest.len()].copy_from_slice(rest);
        for (first, values) in (0..).step_by(64).zip(whole.iter().chain([&last])) {
            let mut flags = 0;
            (0..64).for_each(|i| flags |= u64::from(values[i] != 0.0) << i);
            while flags != 0 {
                let at = first + flags.trailing_zeros() as usize;
                visit(self.indices.map_or(at, |indices| indices[at] as usize), self.values[at]);
                flags &= flags - 1;
            }
        }
    }
}

impl<'a> Matrix<'a> {
    /// A row-major matrix.
    pub fn dense(values: &'a [f64], rows: usize, columns: usize) -> Self {
        Self { rows, columns, values: Values::Double(values.into()), layout: Layout::RowMajor }
    }

    pub fn is_sparse(&self) -> bool {
        matches!(self.layout, Layout::Sparse { .. })
    }

    /// How many entries are stored.
    pub fn stored(&self) -> usize {
        match self.layout {
            Layout::Sparse { starts, .. } => starts.at(self.rows),
            _ => self.rows * self.columns,
        }
    }

    /// The columns in use, if they are so few that arrays of the full width would dwarf the data.
    pub fn few_used_columns(&self) -> Option<Vec<u32>> {
        (self.is_sparse() && self.columns > self.stored().max(1 << 16)).then(|| {
            let (mut used, mut buffer) = (Vec::new(), RowBuffer::default());
            for row in 0..self.rows {
                used.extend_from_slice(self.row(row, &mut buffer).indices.unwrap_or_default());
            }
            used.sort_unstable();
            used.dedup();
            used
        })
    }

    /// Where a row lies in `values`, for the layouts that keep rows together.
    #[inline(always)]
    pub fn span(&self, row: usize) -> Range<usize> {
        match self.layout {
            Layout::Sparse { starts, .. } => starts.at(row)..starts.at(row + 1),
            _ => row * self.columns..(row + 1) * self.columns,
        }
    }

    /// Borrows a float64 row with 32-bit indices, and converts any other into `buffer`.
    #[inline(always)]
    pub fn row<'b>(&'b self, row: usize, buffer: &'b mut RowBuffer) -> Row<'b> {
        let span = self.span(row);
        let indices = match &self.layout {
            Layout::Sparse { indices: Indices::Narrow(indices), .. } => {
                Some(bytemuck::cast_slice(&indices[span.clone()]))
            }
            Layout::Sparse { indices: Indices::Wide(indices), .. } => {
                Some(refill(&mut buffer.indices, indices[span.clone()].iter().map(|&i| i as u32)))
            }
            _ => None,
        };
        let values = match (&self.values, &self.layout) {
            (_, Layout::ColumnMajor) => self.gather(row, &mut buffer.values),
            (Values::Double(values), _) => &values[span],
            (Values::Single(values), _) => {
                refill(&mut buffer.values, values[span].iter().map(|&x| f64::from(x)))
            }
        };
        Row { indices, values }
    }

    fn gather<'b>(&self, row: usize, buffer: &'b mut Vec<f64>) -> &'b [f64] {
        match &self.values {
            Values::Double(all) => refill(buffer, all[row..].iter().step_by(self.rows).copied()),
            Values::Single(all) => {
                refill(buffer, all[row..].iter().step_by(self.rows).map(|&x| f64::from(x)))
            }
        }
    }
}

#[inline(always)]
fn refill<T>(buffer: &mut Vec<T>, items: impl Iterator<Item = T>) -> &[T] {
    buffer.clear();
    buffer.extend(items);
    buffer
}
