//! A bounded lock-free queue of owned values.
//!
//! One type serves one-to-one, one-to-many and many-to-one traffic.
//!
//! # Protocol
//!
//! Values lie in cells, and two queues pass the cells' numbers around: `vacant` and `filled`. A
//! push takes a number from `vacant`, writes that cell and adds the number to `filled`; a pop does
//! the reverse. Whoever holds a number owns the cell. A thread that is descheduled half-way thus
//! keeps one cell and holds up nobody, whereas in a ring that stores values in arrival order it
//! would hide all later values, or make the ring look full one lap later.
//!
//! A number fits in a word beside a lap count, so adding it to a queue is one compare-and-swap.
//! This is the "naive circular queue" of Nikolaev's *A Scalable, Portable, and Memory-Efficient
//! Lock-Free FIFO Queue* (2019). `head` and `tail` are a lap and a place; each entry is a lap and a
//! number.
//!
//! - The entry at `tail` is open if it is a lap behind. Adding swaps in the new lap and number,
//!   then moves `tail`. Anyone who finds the entry already swapped moves `tail` on its behalf.
//! - The entry at `head` is ready if it has `head`'s lap, and the queue is empty if it is a lap
//!   behind. Taking reads the entry, then claims it by moving `head`.
//! - A queue has as many entries as there are numbers, so adding never finds it full.
//!
//! Entries are released and acquired, which hands over the cell. So are `head` and `tail`: whoever
//! sees that one has moved also sees the entries that its mover saw, and does not take the queue
//! for empty on the word of a stale one.
//!
//! Lap counts wrap, so a compare-and-swap could take a later lap for the one that it read. [`Ring`]
//! states how long a stall that needs.

#![allow(unsafe_code)]

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::{fmt, mem::MaybeUninit};

use crate::sync::{AtomicUsize, Padded, UnsafeCell, spin_loop};

/// A bounded first-in, first-out queue for any number of producers and consumers.
///
/// Neither end blocks, allocates, or waits for another thread.
///
/// It relies on no thread standing still inside one call while 2<sup>31</sup> values pass through
/// the ring, on a 32-bit target. On a 64-bit one the bound is 2<sup>63</sup>, which is out of reach.
///
/// ```
/// use tilefeed_core::ring::{Inline, Ring};
///
/// let ring = Ring::<_, Inline<2>>::new(); // or, with `std`, `Ring::with_capacity(2)`
/// assert_eq!(ring.push('a'), Ok(()));
/// assert_eq!(ring.push('b'), Ok(()));
/// assert_eq!(ring.push('c'), Err('c'));
/// assert_eq!(ring.pop(), Some('a'));
/// ```
pub struct Ring<T, S: Storage = Heap> {
    vacant: Queue,
    filled: Queue,
    cells: S::Of<Cell<T>>,
}

/// Where a ring keeps its values: [`Inline`] or [`Heap`].
pub trait Storage: sealed::Storage {}

/// Room for `N` values inside the ring itself.
#[derive(Debug)]
pub struct Inline<const N: usize>(());

/// Room on the heap, sized at run time. It needs the feature `std`.
#[derive(Debug)]
pub struct Heap(());

impl<const N: usize> Storage for Inline<N> {}
impl Storage for Heap {}

mod sealed {
    pub trait Storage {
        type Of<C>: AsRef<[C]>;
    }

    impl<const N: usize> Storage for super::Inline<N> {
        type Of<C> = [C; N];
    }

    impl Storage for super::Heap {
        #[cfg(feature = "std")]
        type Of<C> = std::boxed::Box<[C]>;
        #[cfg(not(feature = "std"))]
        type Of<C> = [C; 0];
    }
}

// SAFETY: a value is only ever reached by the one thread that holds its cell's number, so sharing
// the ring moves values between threads and never shares them.
unsafe impl<T: Send, S: Storage> Sync for Ring<T, S> {}
// SAFETY: either storage owns its cells, which hold nothing but atomics and `T`s.
unsafe impl<T: Send, S: Storage> Send for Ring<T, S> {}

impl<T, const N: usize> Ring<T, Inline<N>> {
    /// An empty ring with room for `N` values.
    pub fn new() -> Self {
        const { assert!(N != 0, "a ring needs room for one value") };
        Self::from_cells(core::array::from_fn(|number| Cell::new(number, N)))
    }
}

impl<T, const N: usize> Default for Ring<T, Inline<N>> {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(feature = "std")]
impl<T> Ring<T> {
    /// An empty ring with room for exactly `capacity` values.
    ///
    /// # Panics
    ///
    /// If `capacity` is zero.
    pub fn with_capacity(capacity: usize) -> Self {
        assert!(capacity != 0, "a ring needs room for one value");
        Self::from_cells(
            (0..capacity)
                .map(|number| Cell::new(number, capacity))
                .collect(),
        )
    }
}

impl<T, S: Storage> Ring<T, S> {
    fn from_cells(cells: S::Of<Cell<T>>) -> Self {
        let lap = lap_size(cells.as_ref().len());
        Self {
            vacant: Queue::new(lap, 2 * lap),
            filled: Queue::new(lap, lap),
            cells,
        }
    }

    /// How many values the ring holds when it is full.
    pub fn capacity(&self) -> usize {
        self.cells.as_ref().len()
    }

    /// Adds `value` at the back.
    ///
    /// # Errors
    ///
    /// Hands `value` back if the ring is full. A value takes up room from the start of its push to
    /// the end of its pop, so a caller that keeps at most `capacity` in flight is never refused.
    pub fn push(&self, value: T) -> Result<(), T> {
        let cells = self.cells.as_ref();
        let Some(number) = self.vacant.take(cells, |cell| &cell.vacant) else {
            return Err(value);
        };
        // SAFETY: the number came from `vacant`, so the cell is empty and this thread's alone.
        cells[number]
            .value
            .with_mut(|cell| unsafe { (*cell).write(value) });
        self.filled.add(cells, |cell| &cell.filled, number);
        Ok(())
    }

    /// Takes the value at the front, if there is one. A push that has returned is never missed.
    pub fn pop(&self) -> Option<T> {
        let cells = self.cells.as_ref();
        let number = self.filled.take(cells, |cell| &cell.filled)?;
        // SAFETY: the number came from `filled`, so the cell is written and this thread's alone.
        let value = cells[number]
            .value
            .with_mut(|cell| unsafe { (*cell).assume_init_read() });
        self.vacant.add(cells, |cell| &cell.vacant, number);
        Some(value)
    }

    /// Whether a pop would have found nothing. Other threads may change that at once.
    pub fn is_empty(&self) -> bool {
        self.filled
            .front(self.cells.as_ref(), |cell| &cell.filled)
            .is_none()
    }
}

impl<T, S: Storage> Drop for Ring<T, S> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

impl<T, S: Storage> fmt::Debug for Ring<T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ring")
            .field("capacity", &self.capacity())
            .finish_non_exhaustive()
    }
}

/// One value's room, and one entry of each queue.
struct Cell<T> {
    vacant: AtomicUsize,
    filled: AtomicUsize,
    value: UnsafeCell<MaybeUninit<T>>,
}

impl<T> Cell<T> {
    /// Both queues start on lap 1, `vacant` with every number and `filled` with none.
    fn new(number: usize, capacity: usize) -> Self {
        Self {
            vacant: AtomicUsize::new(lap_size(capacity) | number),
            filled: AtomicUsize::new(0),
            value: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }
}

/// A queue of cell numbers. Its entries are a field of the cells, which `entry` picks.
struct Queue {
    head: Padded<AtomicUsize>,
    tail: Padded<AtomicUsize>,
}

impl Queue {
    fn new(head: usize, tail: usize) -> Self {
        Self {
            head: Padded(AtomicUsize::new(head)),
            tail: Padded(AtomicUsize::new(tail)),
        }
    }

    #[inline]
    fn add<C>(&self, cells: &[C], entry: impl Fn(&C) -> &AtomicUsize, number: usize) {
        let capacity = cells.len();
        loop {
            let tail = self.tail.load(Acquire); // ordering: ring-tail-load
            let (lap, place) = unpack(tail, capacity);
            let entry = entry(&cells[place]);
            let old = entry.load(Relaxed);
            let old_lap = unpack(old, capacity).0;
            let mut added = false;
            if old_lap.wrapping_add(lap_size(capacity)) == lap {
                let new = lap | number;
                added = entry.compare_exchange(old, new, Release, Relaxed).is_ok(); // ordering: ring-add
            }
            if added || old_lap == lap {
                let next = advance(tail, capacity);
                let _ = self.tail.compare_exchange(tail, next, Release, Relaxed); // ordering: ring-tail-move
            }
            if added {
                return;
            }
            spin_loop();
        }
    }

    #[inline]
    fn take<C>(&self, cells: &[C], entry: impl Fn(&C) -> &AtomicUsize) -> Option<usize> {
        loop {
            let (head, number) = self.front(cells, &entry)?;
            let next = advance(head, cells.len());
            let claim = self.head.compare_exchange(head, next, Release, Relaxed); // ordering: ring-head-move
            if claim.is_ok() {
                return Some(number);
            }
            spin_loop();
        }
    }

    /// The value of `head` and the number there, unless the queue is empty.
    #[inline]
    fn front<C>(&self, cells: &[C], entry: impl Fn(&C) -> &AtomicUsize) -> Option<(usize, usize)> {
        let capacity = cells.len();
        loop {
            let head = self.head.load(Acquire); // ordering: ring-head-load
            let (lap, place) = unpack(head, capacity);
            let word = entry(&cells[place]).load(Acquire); // ordering: ring-take
            let (entry_lap, number) = unpack(word, capacity);
            if entry_lap == lap {
                return Some((head, number));
            }
            if entry_lap.wrapping_add(lap_size(capacity)) == lap {
                return None;
            }
            spin_loop();
        }
    }
}

/// What one lap adds to a word. The bits below it hold a place or a number.
#[inline]
fn lap_size(capacity: usize) -> usize {
    capacity.next_power_of_two()
}

#[inline]
fn unpack(word: usize, capacity: usize) -> (usize, usize) {
    let mask = lap_size(capacity) - 1;
    (word & !mask, word & mask)
}

#[inline]
fn advance(position: usize, capacity: usize) -> usize {
    let (lap, place) = unpack(position, capacity);
    if place + 1 < capacity {
        position + 1
    } else {
        lap.wrapping_add(lap_size(capacity))
    }
}
