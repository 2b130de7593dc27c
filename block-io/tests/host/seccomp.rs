//! Makes the kernel misbehave, for one thread and the threads that it starts.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::mpsc;
use std::{io, mem, panic, thread};

use libc::{c_long, sock_filter};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// What becomes of an intercepted system call.
pub(crate) enum Reply {
    Proceed,
    Fail(i32),
    Return(i64),
    /// No answer until the body has finished.
    Hang,
}

/// Some sandboxes have no seccomp, or hold the one listener allowed.
pub(crate) fn has_seccomp() -> bool {
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    let trial = thread::spawn(move || install(&[], 0, flags).map(listener));
    trial.join().unwrap().map_err(crate::skip).is_ok()
}

fn listener(descriptor: i32) -> OwnedFd {
    // SAFETY: asked for a listener, `install` gives a new descriptor.
    unsafe { OwnedFd::from_raw_fd(descriptor) }
}

/// Runs `body` with `calls` failing with `errno`, as a container's filter does.
pub(crate) fn forbid(calls: &[c_long], errno: i32, body: impl FnOnce() + Send) {
    thread::scope(|scope| {
        scope.spawn(|| {
            install(calls, libc::SECCOMP_RET_ERRNO | errno.cast_unsigned(), 0).unwrap();
            body();
        });
    });
}

/// Runs `body` with each of `calls` put to `decide`, along with its arguments.
/// `decide` runs unfiltered, in the same process, while the caller is blocked.
pub(crate) fn intercept(
    calls: &[c_long],
    mut decide: impl FnMut([u64; 6]) -> Reply,
    body: impl FnOnce() + Send,
) {
    let (sender, receiver) = mpsc::channel();
    thread::scope(|scope| {
        let subject = scope.spawn(move || {
            let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
            let descriptor = install(calls, libc::SECCOMP_RET_USER_NOTIF, flags);
            sender.send(listener(descriptor.unwrap())).unwrap();
            body();
        });
        let listener = receiver.recv().unwrap();
        let tick = Timespec {
            tv_sec: 0,
            tv_nsec: 2_000_000,
        };
        while !subject.is_finished() {
            let mut watched = [PollFd::new(&listener, PollFlags::IN)];
            let _ = poll(&mut watched, Some(&tick));
            if watched[0].revents().contains(PollFlags::IN) {
                answer(&listener, &mut decide);
            }
        }
        subject.join().unwrap_or_else(|it| panic::resume_unwind(it));
    });
}

fn answer(listener: &OwnedFd, decide: impl FnOnce([u64; 6]) -> Reply) {
    let listener = listener.as_raw_fd();
    // SAFETY: the structure is all integers, and the kernel wants it zeroed.
    let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
    // SAFETY: this request fills exactly that structure.
    if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) } != 0 {
        return;
    }
    let proceed = u32::try_from(libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE).unwrap();
    let (val, error, flags) = match decide(call.data.args) {
        Reply::Proceed => (0, 0, proceed),
        Reply::Fail(errno) => (0, -errno, 0),
        Reply::Return(value) => (value, 0, 0),
        Reply::Hang => return,
    };
    let mut reply = libc::seccomp_notif_resp {
        id: call.id,
        val,
        error,
        flags,
    };
    // SAFETY: this request reads exactly that structure.
    unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut reply) };
}

fn install(calls: &[c_long], action: u32, flags: libc::c_ulong) -> io::Result<i32> {
    let step = |code: u32, k, jf| sock_filter {
        code: u16::try_from(code).unwrap(),
        jt: 0,
        jf,
        k,
    };
    let load_call_number = step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0);
    let mut steps = vec![load_call_number];
    for &call in calls {
        let call = u32::try_from(call).unwrap();
        steps.push(step(libc::BPF_JMP | libc::BPF_JEQ, call, 1));
        steps.push(step(libc::BPF_RET, action, 0));
    }
    steps.push(step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog {
        len: u16::try_from(steps.len()).unwrap(),
        filter: steps.as_mut_ptr(),
    };
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: the program and its steps outlive the call, which copies them.
    let result = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program)
    };
    match result {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(i32::try_from(result).unwrap()),
    }
}
