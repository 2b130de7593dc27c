//! The memory that a supervisor shares with one worker. `round` has the protocol.

#![allow(unsafe_code)]

use core::{fmt, mem::MaybeUninit};

use crate::round::Order;
use crate::signal::Signal;
use crate::sync::{AtomicBool, Padded, UnsafeCell, const_fn};

/// The largest part, result or non-blocking job, in bytes. Its alignment may be up to 16.
///
/// These travel in fixed buffers, since there may be no allocator. A larger one fails to compile;
/// pass a reference or a box instead.
pub const MAX_INLINE_BYTES: usize = 192;

#[repr(align(16))]
struct Bytes(#[expect(dead_code, reason = "reached by pointer")] [u8; MAX_INLINE_BYTES]);

/// Room for one value, whose type and presence the user keeps track of.
pub(crate) struct Parcel(UnsafeCell<MaybeUninit<Bytes>>);

impl Parcel {
    const_fn! {
        pub(crate) fn new() -> Self {
            Self(UnsafeCell::new(MaybeUninit::uninit()))
        }
    }

    /// Stores `value`, leaking any that was there.
    ///
    /// # Safety
    ///
    /// No other context is using the parcel.
    pub(crate) unsafe fn put<T>(&self, value: T) {
        const {
            assert!(
                size_of::<T>() <= size_of::<Bytes>() && align_of::<T>() <= align_of::<Bytes>(),
                "a job, part or result exceeds MAX_INLINE_BYTES: pass a reference or a box",
            );
        }
        // SAFETY: `T` fits, by the assertion, and the caller has the parcel to itself.
        self.0
            .with_mut(|bytes| unsafe { bytes.cast::<T>().write(value) });
    }

    /// Moves the value out.
    ///
    /// # Safety
    ///
    /// The parcel holds a `T`, and no other context is using it.
    pub(crate) unsafe fn take<T>(&self) -> T {
        // SAFETY: the caller vouches for the type, and `put` checked that it fits.
        self.0.with_mut(|bytes| unsafe { bytes.cast::<T>().read() })
    }

    /// Where the value is, for sharing it in place.
    pub(crate) fn address(&self) -> *const () {
        self.0.with(|bytes| bytes.cast())
    }
}

/// From supervisor to worker. The order and a small part share the signal's cache line, so one
/// miss brings all three.
#[repr(C)]
pub(crate) struct Inbox {
    /// Counts the orders given.
    pub(crate) started: Signal,
    /// `None` dismisses the worker.
    pub(crate) order: UnsafeCell<Option<Order>>,
    pub(crate) part: Parcel,
}

/// From worker to supervisor, laid out likewise.
#[repr(C)]
pub(crate) struct Outbox {
    /// Counts the orders carried out.
    pub(crate) finished: Signal,
    /// Whether the last job returned, and so filled `result`.
    pub(crate) returned: AtomicBool,
    /// Whether a panic has ended the worker for good.
    pub(crate) lost: AtomicBool,
    /// Whether that panic left a job's frames as they were, with no destructor run.
    pub(crate) halted: AtomicBool,
    pub(crate) result: Parcel,
}

/// The memory that a supervisor shares with one worker. A platform provides one for each.
pub struct Slot {
    pub(crate) inbox: Padded<Inbox>,
    pub(crate) outbox: Padded<Outbox>,
    /// How far the worker has come through this round's barriers.
    pub(crate) progress: Padded<Signal>,
}

// SAFETY: the cells belong to the supervisor while `started == finished` and to the worker
// otherwise, and the two signals order each hand-over. Only `Send` values pass through them.
unsafe impl Sync for Slot {}
// SAFETY: the pointers in an order are followed only during a round, which borrows the slot.
unsafe impl Send for Slot {}

impl Slot {
    const_fn! {
        /// A slot that no team has used.
        pub fn new() -> Self {
            Self {
                inbox: Padded(Inbox {
                    started: Signal::new(),
                    order: UnsafeCell::new(None),
                    part: Parcel::new(),
                }),
                outbox: Padded(Outbox {
                    finished: Signal::new(),
                    returned: AtomicBool::new(false),
                    lost: AtomicBool::new(false),
                    halted: AtomicBool::new(false),
                    result: Parcel::new(),
                }),
                progress: Padded(Signal::new()),
            }
        }
    }
}

impl Default for Slot {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slot")
            .field("started", &self.inbox.started.peek())
            .field("finished", &self.outbox.finished.peek())
            .finish_non_exhaustive()
    }
}
