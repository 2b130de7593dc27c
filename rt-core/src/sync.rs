//! The primitives that the protocols are made of. `--cfg loom` swaps them for loom's.

#![expect(
    unexpected_cfgs,
    reason = "`loom` is set by hand, for the model checker"
)]

#[cfg(not(loom))]
pub(crate) use {
    core::hint::spin_loop,
    core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, fence},
    plain::UnsafeCell,
};
#[cfg(loom)]
pub(crate) use {
    loom::cell::UnsafeCell,
    loom::hint::spin_loop,
    loom::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, fence},
};

/// Declares a `const fn`, except under loom, whose primitives register themselves at run time.
macro_rules! const_fn {
    ($(#[$meta:meta])* $vis:vis fn $($rest:tt)*) => {
        $crate::sync::if_loom! {
            { $(#[$meta])* $vis fn $($rest)* } else { $(#[$meta])* $vis const fn $($rest)* }
        }
    };
}

#[cfg(loom)]
macro_rules! if_loom {
    ({ $($then:tt)* } else { $($otherwise:tt)* }) => { $($then)* };
}
#[cfg(not(loom))]
macro_rules! if_loom {
    ({ $($then:tt)* } else { $($otherwise:tt)* }) => { $($otherwise)* };
}

pub(crate) use {const_fn, if_loom};

/// Keeps a value off its neighbours' cache lines. 128 bytes, because x86 fetches lines in pairs.
#[derive(Debug)]
#[cfg_attr(target_pointer_width = "64", repr(align(128)))]
pub(crate) struct Padded<T>(pub(crate) T);

impl<T> core::ops::Deref for Padded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

#[cfg(not(loom))]
mod plain {
    /// `core`'s cell behind loom's interface, which shows the checker each access.
    #[derive(Debug)]
    pub(crate) struct UnsafeCell<T>(core::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        pub(crate) const fn new(value: T) -> Self {
            Self(core::cell::UnsafeCell::new(value))
        }

        pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
            read(self.0.get())
        }

        pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
            write(self.0.get())
        }
    }
}
