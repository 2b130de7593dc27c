//! What the row kernels and the operations both need of the processor.

#![allow(unsafe_code)]
#![allow(unused_macros, reason = "some targets have no vector instruction set")]

/// The unit in which memory is fetched.
pub(crate) const CACHE_LINE: usize = 64;

/// Whether an x86 CPU has all these features. Without `std`, whether the build assumes them.
macro_rules! has {
    ($($feature:tt),+) => {
        core::cfg_select! {
            feature = "std" => { $(std::is_x86_feature_detected!($feature))&&+ }
            _ => { cfg!(all($(target_feature = $feature),+)) }
        }
    };
}

/// Implements methods that only compute on registers, for a type whose values prove that the CPU
/// has their instructions.
macro_rules! on_registers {
    ($(fn $name:ident($($argument:ident: $type:ty),+) -> $result:ty $body:block)+) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),+) -> $result {
            // SAFETY: `self` proves the instruction set, and the body touches no memory.
            unsafe { $body }
        }
    )+};
}

/// Starts to fetch the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    core::cfg_select! {
        all(target_arch = "x86_64", target_feature = "sse2") => {
            use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: every x86-64 CPU has the instruction, and it faults on no address.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        }
        target_arch = "aarch64" => {
            // SAFETY: the instruction changes no register or memory, and faults on no address.
            unsafe {
                core::arch::asm!(
                    "prfm pldl1keep, [{}]",
                    in(reg) address,
                    options(nostack, readonly, preserves_flags),
                );
            }
        }
        _ => {
            let _ = address;
        }
    }
}

/// Prefetches every line that `bytes` bytes at `start` touch, whatever their alignment.
#[inline(always)]
pub(crate) fn prefetch_span(start: *const u8, bytes: usize) {
    for line in 0..bytes.div_ceil(CACHE_LINE) {
        prefetch(start.wrapping_add(line * CACHE_LINE));
    }
    prefetch(start.wrapping_add(bytes - 1));
}
