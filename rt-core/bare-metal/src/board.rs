//! qemu's `virt` board: booting, the serial port and the power switch.

#![allow(unsafe_code)]

use core::arch::{asm, global_asm};
use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::{CORES, WORKERS};

const STACK_BYTES: usize = 128 << 10;
const UART: *mut u8 = 0x1000_0000 as _;
const POWER: *mut u32 = 0x10_0000 as _;

// Every core starts here, in machine mode. Cores beyond those that have a stack halt.
global_asm!(
    ".pushsection .text.start, \"ax\"",
    ".globl _start",
    "_start:",
    "    csrr a0, mhartid",
    "    li   t0, {cores}",
    "    bgeu a0, t0, 2f",
    // Floating point is off at reset.
    "    li   t0, 1 << 13",
    "    csrs mstatus, t0",
    "    la   t0, 3f",
    "    csrw mtvec, t0",
    "    la   sp, 4f",
    "    addi t0, a0, 1",
    "    slli t0, t0, {stack_shift}",
    "    add  sp, sp, t0",
    "    tail {enter}",
    "2:  wfi",
    "    j    2b",
    ".balign 4",
    "3:  csrr a0, mcause",
    "    csrr a1, mepc",
    "    tail {fault}",
    ".popsection",
    ".pushsection .bss.stacks, \"aw\", @nobits",
    ".balign 16",
    "4:  .skip {cores} << {stack_shift}",
    ".popsection",
    cores = const WORKERS + 1,
    stack_shift = const STACK_BYTES.ilog2(),
    enter = sym enter,
    fault = sym fault,
);

/// Core 0 supervises, and core `i + 1` is worker `i`.
extern "C" fn enter(core: usize) -> ! {
    if let Some(worker) = core.checked_sub(1) {
        CORES.serve(worker);
        halt()
    }
    match crate::supervise() {
        Ok(()) => print(format_args!("failed: the sync outlived a halted worker")),
        Err(error) => print(format_args!("failed: {error}")),
    }
    power_off(false)
}

extern "C" fn fault(cause: usize, pc: usize) -> ! {
    print(format_args!("exception {cause} at {pc:#x}"));
    power_off(false)
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    let core: usize;
    // SAFETY: machine mode may read this register, and reading it changes nothing.
    unsafe { asm!("csrr {}, mhartid", out(reg) core, options(nomem, nostack)) };
    let Some(worker) = core.checked_sub(1) else {
        print(format_args!("the supervisor {info}"));
        power_off(crate::ended_as_planned())
    };
    // SAFETY: this core runs nothing but `serve` for that worker, and it halts next, on the same
    // stack.
    unsafe { CORES.report_panic(worker, info) };
    halt()
}

/// Prints one line, whole, from any core.
pub fn print(line: fmt::Arguments<'_>) {
    static BUSY: AtomicBool = AtomicBool::new(false);

    while BUSY.swap(true, Acquire) {
        core::hint::spin_loop();
    }
    let _ = writeln!(Uart, "{line}");
    BUSY.store(false, Release);
}

struct Uart;

impl Write for Uart {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const LINE_STATUS: usize = 5;
        const READY: u8 = 1 << 5;

        for byte in text.bytes() {
            // SAFETY: these are the 16550's status and transmit registers, not Rust's memory.
            unsafe {
                while UART.wrapping_add(LINE_STATUS).read_volatile() & READY == 0 {}
                UART.write_volatile(byte);
            }
        }
        Ok(())
    }
}

/// Makes qemu exit with status 0 or 1.
fn power_off(success: bool) -> ! {
    // SAFETY: this is the register of the board's test device, not Rust's memory.
    unsafe { POWER.write_volatile(if success { 0x5555 } else { 0x1_3333 }) };
    halt()
}

fn halt() -> ! {
    loop {
        // SAFETY: it only waits for an interrupt, and none is enabled.
        unsafe { asm!("wfi", options(nomem, nostack)) };
    }
}
