//! Memory that every context can write, as on a tile.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::{fmt, panic::Location};

use super::execution::current;
use super::failure::{Finding, Kind};
use super::order::Object;
use super::step::{Access, Step};

/// A tile stores less than this by reading the whole word and writing it back.
const WORD_BYTES: usize = 4;

/// An array that any context may read and write, and that begins on a 32-bit word.
///
/// Under an explorer each access is a step, and is checked for a [race](Kind::Race) on its word
/// and for a [read of what nothing wrote](Kind::UnwrittenRead). Anywhere else it is a relaxed
/// atomic access, and what nothing wrote is zero.
pub struct Shared<T: Scalar> {
    name: &'static str,
    object: Object,
    cells: Box<[T::Cell]>,
    /// Empty if the array began with values.
    written: Box<[AtomicBool]>,
}

impl<T: Scalar> Shared<T> {
    /// An array that holds `values`. Reports call it `name`.
    pub fn new(name: &'static str, values: impl IntoIterator<Item = T>) -> Self {
        Self {
            name,
            object: Object::new(),
            cells: values.into_iter().map(T::into_cell).collect(),
            written: Box::default(),
        }
    }

    /// An array of `len` elements, each of which must be written before it is read.
    pub fn unwritten(name: &'static str, len: usize) -> Self {
        Self {
            written: (0..len).map(|_| AtomicBool::new(false)).collect(),
            ..Self::new(name, (0..len).map(|_| T::default()))
        }
    }

    /// How many elements there are.
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    /// Reads an element.
    ///
    /// # Panics
    ///
    /// If `index` is out of bounds.
    #[track_caller]
    pub fn get(&self, index: usize) -> T {
        T::load(self.access(index, false))
    }

    /// Writes an element.
    ///
    /// # Panics
    ///
    /// If `index` is out of bounds.
    #[track_caller]
    pub fn set(&self, index: usize, value: T) {
        value.store(self.access(index, true));
        if let Some(written) = self.written.get(index) {
            written.store(true, Relaxed);
        }
    }

    /// Reads every element, in order.
    #[track_caller]
    pub fn to_vec(&self) -> Vec<T> {
        // A closure would lose the caller's line.
        let mut values = Vec::with_capacity(self.len());
        for index in 0..self.len() {
            values.push(self.get(index));
        }
        values
    }

    #[track_caller]
    fn access(&self, index: usize, writes: bool) -> &T::Cell {
        let (array, len) = (self.name, self.len());
        assert!(index < len, "{array}[{index}] is beyond its {len} elements");
        self.check(Access {
            writes,
            array,
            index,
            line: Location::caller(),
        });
        &self.cells[index]
    }

    fn check(&self, access: Access) {
        let Some((execution, who)) = current() else {
            return;
        };
        let Some(mut state) = execution.step(who, Step::Access(access)) else {
            return;
        };
        let word = (self.object, access.index * size_of::<T>() / WORD_BYTES);
        let unwritten = (self.written.get(access.index)).is_some_and(|flag| !flag.load(Relaxed));
        let finding = if let Some((rival, earlier)) = state.order.access(who, word, access) {
            let mut message = format!("nothing orders {earlier} by {rival} and {access} by {who}");
            if earlier.index != access.index {
                message += ", which share a 32-bit word";
            }
            Finding::new(Kind::Race, message)
        } else if unwritten && !access.writes {
            let message = format!("nothing was written before {access} by {who}");
            Finding::new(Kind::UnwrittenRead, message)
        } else {
            return;
        };
        execution.fail_locked(&mut state, finding);
    }
}

/// Shows no values, since reading them would be steps.
impl<T: Scalar> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shared")
            .field("name", &self.name)
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

/// What a [`Shared`] can hold: integers of 8 to 64 bits, `f32` and `f64`. Keep an f16 as its bits.
pub trait Scalar: sealed::Scalar {}

mod sealed {
    pub trait Scalar: Copy + Default {
        type Cell: Send + Sync;

        fn into_cell(self) -> Self::Cell;
        fn load(cell: &Self::Cell) -> Self;
        fn store(self, cell: &Self::Cell);
    }
}

macro_rules! scalars {
    ($($cell:ty, $bits:ty: $($scalar:ty),+;)+) => {$($(
        impl Scalar for $scalar {}

        impl sealed::Scalar for $scalar {
            type Cell = $cell;

            fn into_cell(self) -> $cell {
                <$cell>::new(<$bits>::from_ne_bytes(self.to_ne_bytes()))
            }

            fn load(cell: &$cell) -> Self {
                Self::from_ne_bytes(cell.load(Relaxed).to_ne_bytes())
            }

            fn store(self, cell: &$cell) {
                cell.store(self.into_cell().into_inner(), Relaxed);
            }
        }
    )+)+};
}

scalars! {
    AtomicU8, u8: u8, i8;
    AtomicU16, u16: u16, i16;
    AtomicU32, u32: u32, i32, f32;
    AtomicU64, u64: u64, i64, f64;
}
