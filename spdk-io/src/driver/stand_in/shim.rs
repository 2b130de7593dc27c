//! The shim's functions. Each is unsafe on the terms that `spdk_sys` gives for its namesake.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{process, ptr, slice, thread};

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use spdk_sys::{Controller, FLUSH, Identity, Pair, READ};
use tilefeed_block_io::ALIGNMENT;

use super::{Health, Model, PAIR_CAPACITY, TRANSFER_BYTES, WORLD, World};
use crate::driver::lock;

/// Fails to compile unless each function has the real one's signature.
macro_rules! same_signatures {
    ($($name:ident),*) => {
        const _: () = { $(let _ = [spdk_sys::$name, $name];)* };
    };
}
same_signatures!(
    spdk_shim_version,
    spdk_shim_complaint,
    spdk_shim_start,
    spdk_shim_dma_alloc,
    spdk_shim_dma_free,
    spdk_shim_attach,
    spdk_shim_detach,
    spdk_shim_tend,
    spdk_shim_halt,
    spdk_shim_next_namespace,
    spdk_shim_namespace,
    spdk_shim_pair_open,
    spdk_shim_pair_close,
    spdk_shim_submit,
    spdk_shim_poll
);

const DMA_BYTES_MAX: usize = 1 << 30;
const ABORTED: u32 = 0x008;

/// What a controller's or a pair's pointer leads to. It is never freed, so that a late use is
/// caught and not undefined.
pub(super) struct Handle {
    drive: String,
    /// Only ever tried: a caller that finds it locked is a second thread.
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    closed: bool,
    slots: u16,
    /// How many commands the latest poll finished.
    finished: u32,
    commands: Vec<Command>,
    random: Xoshiro256PlusPlus,
}

struct Command {
    slot: u16,
    opcode: u8,
    id: u32,
    first_sector: u64,
    memory: usize,
    bytes: usize,
}

/// A rule that belongs to no drive ends the test program, as it might with SPDK.
fn world() -> MutexGuard<'static, World> {
    let world = lock(&WORLD);
    assert_eq!(world.started, Some(process::id()), "no environment here");
    world
}

fn new_handle<T>(drive: &str, slots: u16) -> *mut T {
    let state = Mutex::new(State {
        closed: false,
        slots,
        finished: 0,
        commands: Vec::new(),
        random: Xoshiro256PlusPlus::seed_from_u64(5),
    });
    let drive = drive.to_owned();
    Box::into_raw(Box::new(Handle { drive, state })).cast()
}

pub(super) fn handle<T>(raw: *mut T) -> &'static Handle {
    // SAFETY: the shim's callers pass only pointers from `new_handle`, which are never freed.
    unsafe { &*raw.cast() }
}

/// Runs one call, unless it comes too late or at the same time as another.
fn enter<T, R>(raw: *mut T, call: impl FnOnce(&mut State, &mut Model) -> R) -> Option<R> {
    let handle = handle(raw);
    let state = handle.state.try_lock();
    let mut world = world();
    let drive = world.drives.get_mut(&handle.drive)?;
    drive.require(state.is_ok(), "one thread at a time");
    let mut state = state.ok()?;
    let open = drive.require(!state.closed, "no use after closing");
    open.then(|| call(&mut state, drive))
}

pub(crate) unsafe extern "C" fn spdk_shim_version() -> *const c_char {
    c"a stand-in for SPDK".as_ptr()
}

pub(crate) unsafe extern "C" fn spdk_shim_complaint() -> *const c_char {
    c"".as_ptr()
}

pub(crate) unsafe extern "C" fn spdk_shim_start(_: bool, _: c_int) -> c_int {
    let before = lock(&WORLD).started.replace(process::id());
    assert_eq!(before, None, "the environment starts once");
    let mut name = [0_u8; 16];
    // SAFETY: the thread is this one, and the length is the array's.
    unsafe { libc::pthread_getname_np(libc::pthread_self(), name.as_mut_ptr().cast(), name.len()) };
    assert!(name.starts_with(b"tilefeed-spdk\0"), "it pins its thread");
    0
}

pub(crate) unsafe extern "C" fn spdk_shim_dma_alloc(bytes: usize, align: usize) -> *mut c_void {
    if !(1..=DMA_BYTES_MAX).contains(&bytes) || align != ALIGNMENT {
        return ptr::null_mut();
    }
    // SAFETY: the size is not zero.
    let memory = unsafe { alloc::alloc_zeroed(Layout::from_size_align(bytes, align).unwrap()) };
    world().dma.insert(memory.expose_provenance(), bytes);
    memory.cast()
}

pub(crate) unsafe extern "C" fn spdk_shim_dma_free(memory: *mut c_void) {
    let (mut world, start) = (world(), memory.addr());
    let bytes = world.dma.remove(&start).expect("only DMA memory is freed");
    let mut unused = true;
    for drive in world.drives.values_mut() {
        let within = |at| (start..start + bytes).contains(at);
        let busy = drive.in_use.iter().any(within);
        unused &= drive.require(!busy, "memory in flight is not freed");
    }
    if unused {
        let layout = Layout::from_size_align(bytes, ALIGNMENT).unwrap();
        // SAFETY: the table says that the block was allocated with this layout, and is live.
        unsafe { alloc::dealloc(memory.cast(), layout) };
    }
}

pub(crate) unsafe extern "C" fn spdk_shim_attach(
    transport_id: *const c_char,
    host_nqn: *const c_char,
    timeout_ms: u32,
) -> *mut Controller {
    let text = |text| {
        // SAFETY: the caller passes C strings, and null is ruled out below.
        let text = unsafe { CStr::from_ptr(text) };
        text.to_string_lossy().into_owned()
    };
    let id = text(transport_id);
    let start = Instant::now();
    // Like SPDK, it waits for a silent target for longer than it was told to.
    while world()
        .drives
        .get(&id)
        .is_some_and(|it| it.health == Health::Frozen)
        && start.elapsed() < 20 * Duration::from_millis(timeout_ms.into())
    {
        thread::sleep(Duration::from_millis(1));
    }
    let mut world = world();
    let Some(drive) = world.drives.get_mut(&id) else {
        return ptr::null_mut();
    };
    if !drive.require(!drive.attached, "one attachment at a time") || drive.health != Health::Well {
        return ptr::null_mut();
    }
    (drive.attached, drive.severed, drive.halted) = (true, false, false);
    drive.attachments += 1;
    drive.tended = Some(Instant::now());
    drive.host_nqn = (!host_nqn.is_null()).then(|| text(host_nqn));
    new_handle(&id, 0)
}

pub(crate) unsafe extern "C" fn spdk_shim_detach(controller: *mut Controller) {
    // Slow enough for an attach that does not wait its turn to be caught.
    thread::sleep(Duration::from_millis(2));
    enter(controller, |state, drive| {
        drive.require(drive.pairs == 0, "pairs are closed before detaching");
        (state.closed, drive.attached) = (true, false);
    });
}

pub(crate) unsafe extern "C" fn spdk_shim_tend(controller: *mut Controller) -> c_int {
    let alive = enter(controller, |_, drive| {
        let lost = drive.is_lost();
        drive.tended = Some(Instant::now());
        !lost
    });
    if alive == Some(true) { 0 } else { -libc::ENXIO }
}

pub(crate) unsafe extern "C" fn spdk_shim_halt(controller: *mut Controller) -> c_int {
    let stopped = enter(controller, |_, drive| {
        drive.halted = true;
        !drive.unstoppable
    });
    if stopped == Some(true) { 0 } else { -libc::EIO }
}

pub(crate) unsafe extern "C" fn spdk_shim_next_namespace(raw: *mut Controller, after: u32) -> u32 {
    let next = enter(raw, |_, drive| {
        drive.namespaces.keys().copied().find(|&id| id > after)
    });
    next.flatten().unwrap_or(0)
}

pub(crate) unsafe extern "C" fn spdk_shim_namespace(
    controller: *mut Controller,
    id: u32,
    sectors: *mut u64,
    sector_bytes: *mut u32,
    metadata_bytes: *mut u32,
    transfer_bytes: *mut u32,
    identity: *mut Identity,
) -> c_int {
    let code = enter(controller, |_, drive| match drive.namespaces.get(&id) {
        None => -libc::ENOENT,
        Some(space) if space.zoned => -libc::ENOTSUP,
        Some(space) => {
            // SAFETY: the caller gives a place for each result.
            unsafe {
                *sectors = space.bytes / u64::from(space.sector_bytes);
                (*sector_bytes, *metadata_bytes) = (space.sector_bytes, space.metadata_bytes);
                (*transfer_bytes, *identity) = (TRANSFER_BYTES, [space.identity; _]);
            }
            0
        }
    });
    code.unwrap_or(-libc::ENOENT)
}

pub(crate) unsafe extern "C" fn spdk_shim_pair_open(raw: *mut Controller, slots: u16) -> *mut Pair {
    let granted = enter(raw, |_, drive| {
        let granted = !drive.is_lost() && drive.pairs < drive.pairs_max;
        drive.pairs += usize::from(granted);
        granted
    });
    match granted {
        Some(true) => new_handle(&handle(raw).drive, slots),
        _ => ptr::null_mut(),
    }
}

pub(crate) unsafe extern "C" fn spdk_shim_pair_close(pair: *mut Pair) {
    enter(pair, |state, drive| {
        let idle = state.commands.is_empty();
        drive.require(idle || drive.halted, "a busy pair closes only once halted");
        if drive.halted && !drive.unstoppable {
            state.commands.drain(..).for_each(|it| release(drive, &it));
        }
        state.closed = true;
        drive.pairs -= 1;
    });
}

pub(crate) unsafe extern "C" fn spdk_shim_submit(
    pair: *mut Pair,
    slot: u16,
    opcode: u8,
    id: u32,
    first_sector: u64,
    sectors: u32,
    memory: *mut c_void,
    bytes: u32,
) -> c_int {
    let command = Command {
        slot,
        opcode,
        id,
        first_sector,
        memory: memory.addr(),
        bytes: bytes as usize,
    };
    let block = world()
        .dma
        .range(..=command.memory)
        .next_back()
        .map(|(at, len)| at + len);
    let is_dma = block.is_some_and(|end| command.memory + command.bytes <= end);

    let code = enter(pair, |state, drive| {
        let sector = drive.namespaces.get(&id).map(|space| space.sector_bytes);
        let whole = sectors > 0 && sector.is_none_or(|sector| sectors * sector == bytes);
        let free = slot < state.slots && state.commands.iter().all(|it| it.slot != slot);
        let unused = !drive.in_use.contains(&command.memory);
        let rules = [
            (free, "the slot is free"),
            (opcode == FLUSH || is_dma, "buffers are DMA memory"),
            (opcode == FLUSH || whole, "a transfer is whole sectors"),
            (
                opcode != FLUSH || (memory.is_null() && bytes == 0),
                "a flush has no data",
            ),
            (bytes <= TRANSFER_BYTES, "a transfer is within the limit"),
            (opcode == FLUSH || unused, "memory in flight is not reused"),
        ];
        if !rules
            .into_iter()
            .all(|(kept, rule)| drive.require(kept, rule))
        {
            -libc::EINVAL
        } else if drive.is_lost() {
            -libc::ENXIO
        } else if state.commands.len() == PAIR_CAPACITY {
            -libc::ENOMEM
        } else {
            drive.in_use.push(command.memory);
            state.commands.push(command);
            0
        }
    });
    code.unwrap_or(-libc::EINVAL)
}

pub(crate) unsafe extern "C" fn spdk_shim_poll(
    pair: *mut Pair,
    results: *mut u32,
    count: *mut u32,
) -> c_int {
    let tcp = handle(pair).drive.contains("TCP");
    let mut finished = 0;
    let alive = enter(pair, |state, drive| {
        let lost = drive.is_lost();
        let resting = state.finished > 0;
        let State {
            commands, random, ..
        } = state;
        commands.retain(|command| {
            let status = match lost {
                // A lost PCIe drive keeps its commands, and a lost connection aborts them.
                true => tcp.then_some(ABORTED),
                false if drive.health == Health::Frozen || random.random() => None,
                false if drive.trickles && (resting || finished > 0) => None,
                false => execute(drive, command),
            };
            if let Some(status) = status {
                release(drive, command);
                // SAFETY: there is room for a result from each slot, and commands share none.
                unsafe { *results.add(finished as usize) = status << 16 | u32::from(command.slot) };
                finished += 1;
            }
            status.is_none()
        });
        state.finished = finished;
        !lost
    });
    // SAFETY: the caller gives a place for the count.
    unsafe { *count = finished };
    if alive == Some(true) { 0 } else { -libc::ENXIO }
}

fn release(drive: &mut Model, command: &Command) {
    let at = drive.in_use.iter().position(|&at| at == command.memory);
    drive.in_use.swap_remove(at.unwrap());
}

/// Moves a command's data and gives its status, or `None` if it will never finish.
fn execute(drive: &mut Model, command: &Command) -> Option<u32> {
    let Some(space) = drive.namespaces.get_mut(&command.id) else {
        return Some(0x00b);
    };
    if command.opcode == FLUSH {
        space.durable.extend(space.cached.drain());
        return Some(0);
    }
    let offset = command.first_sector * u64::from(space.sector_bytes);
    if drive.black_hole == Some(offset) {
        return None;
    } else if drive.bad_sector == Some(offset) {
        return Some(0x281);
    } else if offset + command.bytes as u64 > space.bytes {
        return Some(0x080);
    }
    let memory = ptr::with_exposed_provenance_mut::<u8>(command.memory);
    // SAFETY: submitting checked that this is DMA memory, which is never freed while in use, and
    // the caller has given it up until the command finishes.
    let memory = unsafe { slice::from_raw_parts_mut(memory, command.bytes) };
    let sectors = memory.chunks_mut(space.sector_bytes as usize);
    for (sector, number) in sectors.zip(command.first_sector..) {
        if command.opcode != READ {
            space.cached.insert(number, sector.to_vec());
        } else if let Some(held) = space.cached.get(&number).or(space.durable.get(&number)) {
            sector.copy_from_slice(held);
        } else {
            // A drive that has been used does not read as zeros.
            sector.fill(0xD1);
        }
    }
    Some(0)
}
