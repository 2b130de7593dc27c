//! The C interface of `shim/poplar.cpp`, made safe.
//!
//! The shim keeps no pointer that it is given, checks every index, and lets no exception out. So
//! a call is sound if its handle is alive and used by one thread at a time, and the types here
//! see to both.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::string::String;

use crate::Error;

/// The text of an exception, cut short if need be, so that reporting it allocates nothing.
#[repr(C)]
struct Failure([u8; 4096]);

#[repr(C)]
pub(super) struct Span {
    variable: usize,
    start: usize,
    end: usize,
}

impl From<crate::graph::Span> for Span {
    fn from(span: crate::graph::Span) -> Self {
        let (variable, start, end) = (span.variable, span.start, span.end);
        Self {
            variable,
            start,
            end,
        }
    }
}

/// Borrowed bytes, which the shim writes only if `B` is a mutable borrow.
#[repr(C)]
pub(super) struct Bytes<B> {
    start: *const u8,
    len: usize,
    borrow: PhantomData<B>,
}

type In<'a> = Bytes<&'a [u8]>;
type Out<'a> = Bytes<&'a mut [u8]>;

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for In<'a> {
    fn from(bytes: &'a T) -> Self {
        let bytes = bytes.as_ref();
        let (start, len, borrow) = (bytes.as_ptr(), bytes.len(), PhantomData);
        Self { start, len, borrow }
    }
}

impl<'a> From<&'a mut [u8]> for Out<'a> {
    fn from(bytes: &'a mut [u8]) -> Self {
        let (len, start, borrow) = (bytes.len(), bytes.as_mut_ptr().cast_const(), PhantomData);
        Self { start, len, borrow }
    }
}

/// An attached IPU, with at most one graph, which is being built or has been loaded.
pub(super) struct Session(*mut c_void);

// SAFETY: the shim keeps no thread-local state, and every use of the handle takes `&mut self`.
unsafe impl Send for Session {}

unsafe extern "C" {
    fn tilefeed_poplar_open(
        failure: &mut Failure,
        session: &mut *mut c_void,
        tiles: &mut u32,
    ) -> bool;
    fn tilefeed_poplar_close(session: *mut c_void);
}

fn checked(action: &'static str, call: impl FnOnce(&mut Failure) -> bool) -> Result<(), Error> {
    let mut failure = Failure([0; _]);
    if call(&mut failure) {
        return Ok(());
    }
    let text = CStr::from_bytes_until_nul(&failure.0).map_or(&failure.0[..], CStr::to_bytes);
    let message = String::from_utf8_lossy(text).into_owned();
    Err(Error::Poplar { action, message })
}

impl Session {
    /// Also returns the number of tiles.
    pub(super) fn open() -> Result<(Self, u32), Error> {
        let (mut handle, mut tiles) = (std::ptr::null_mut(), 0);
        checked("attach to an IPU", |failure| {
            // SAFETY: all three arguments are references.
            unsafe { tilefeed_poplar_open(failure, &mut handle, &mut tiles) }
        })?;
        Ok((Self(handle), tiles))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: the handle came from a successful open, and this is its last use.
        unsafe { tilefeed_poplar_close(self.0) }
    }
}

macro_rules! calls {
    ($($method:ident = $symbol:ident($($name:ident: $type:ty),*), $action:literal;)*) => {
        unsafe extern "C" {
            $(fn $symbol(failure: &mut Failure, session: *mut c_void, $($name: $type),*) -> bool;)*
        }

        impl Session {$(
            pub(super) fn $method(&mut self, $($name: $type),*) -> Result<(), Error> {
                checked($action, |failure| {
                    // SAFETY: `&mut self` keeps the handle alive and ours alone, and the only
                    // other pointers are references and `Bytes`, which borrow for the call.
                    unsafe { $symbol(failure, self.0, $($name),*) }
                })
            }
        )*}
    };
}
calls! {
    new_graph = tilefeed_poplar_new_graph(), "make a graph";
    add_codelets = tilefeed_poplar_add_codelets(path: In), "compile a codelet";
    add_variable = tilefeed_poplar_add_variable(name: In, data: u32, len: usize), "add a variable";
    map = tilefeed_poplar_map(tensor: Span, tile: u32), "map a tensor";
    add_compute_set = tilefeed_poplar_add_compute_set(name: In), "add a compute set";
    add_vertex = tilefeed_poplar_add_vertex(set: usize, codelet: In, tile: u32), "add a vertex";
    connect = tilefeed_poplar_connect(field: In, tensor: Span), "connect a field";
    set_value = tilefeed_poplar_set_value(field: In, data: u32, bits: u32), "set a field";
    host_write = tilefeed_poplar_host_write(port: usize, tensor: Span), "add a host write";
    host_read = tilefeed_poplar_host_read(port: usize, tensor: Span), "add a host read";
    begin = tilefeed_poplar_begin(), "build a program";
    execute = tilefeed_poplar_execute(set: usize), "build a program";
    copy = tilefeed_poplar_copy(from: Span, to: Span), "build a program";
    end_repeat = tilefeed_poplar_end_repeat(count: u32), "build a program";
    end_program = tilefeed_poplar_end_program(), "build a program";
    load = tilefeed_poplar_load(), "compile and load the graph";
    write = tilefeed_poplar_write(port: usize, bytes: In), "write a tensor";
    read = tilefeed_poplar_read(port: usize, bytes: Out), "read a tensor";
    run = tilefeed_poplar_run(program: usize, cycles: &mut u64), "run a program";
}
