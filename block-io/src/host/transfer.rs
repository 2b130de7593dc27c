//! One request's way through short transfers and passing errors.

use std::io;
use std::ops::Range;

use crate::{Completion, Operation, Request};

/// Failed attempts in a row before a passing error counts as lasting.
const MOST_RETRIES: u8 = 100;

#[derive(Debug)]
pub(super) struct Transfer {
    pub(super) request: Request,
    /// A power of two that every attempt must start on a multiple of.
    alignment: usize,
    done: usize,
    retries: u8,
}

impl Transfer {
    pub(super) fn new(request: Request, alignment: usize) -> Self {
        Self {
            request,
            alignment,
            done: 0,
            retries: 0,
        }
    }

    /// The file offset and the part of the buffer for the next attempt.
    ///
    /// Direct I/O cannot resume in the middle of a sector, so that sector is
    /// transferred again. At the end of a file this gains nothing, which is how
    /// the end is told from a transfer that was merely cut short.
    pub(super) fn remainder(&self) -> (u64, Range<usize>) {
        let start = self.done & !(self.alignment - 1);
        (self.request.offset + start as u64, start..self.request.len)
    }

    /// Records an attempt's outcome. Gives the request's result, or `None` if
    /// there must be another attempt.
    pub(super) fn advance(&mut self, outcome: io::Result<usize>) -> Option<io::Result<usize>> {
        let reached = match outcome {
            Ok(_) if self.request.operation == Operation::Flush => return Some(Ok(0)),
            Ok(count) => self.remainder().1.start + count,
            Err(error) => return (!self.may_retry(&error)).then_some(Err(error)),
        };
        if reached >= self.request.len {
            Some(Ok(self.request.len))
        } else if reached > self.done {
            (self.done, self.retries) = (reached, 0);
            None
        } else if self.request.operation == Operation::Read {
            Some(Ok(reached))
        } else {
            Some(Err(io::ErrorKind::WriteZero.into()))
        }
    }

    fn may_retry(&mut self, error: &io::Error) -> bool {
        match error.raw_os_error() {
            Some(libc::EINTR) => true,
            // When a thread exits, io_uring fails the requests that it submitted
            // with ECANCELED, or on older kernels EFAULT.
            Some(libc::EAGAIN | libc::ECANCELED | libc::EFAULT) => {
                self.retries += 1;
                self.retries <= MOST_RETRIES
            }
            _ => false,
        }
    }

    pub(super) fn complete(self, result: io::Result<usize>) -> Completion {
        Completion {
            tag: self.request.tag,
            buffer: self.request.buffer,
            result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BufferPool, QueueOptions};

    fn transfer(operation: Operation, alignment: usize) -> Transfer {
        let mut pool = BufferPool::new(QueueOptions::new(1, 4096)).unwrap();
        let mut request = Request::read(0, 8192, 4096, pool.take().unwrap(), 0);
        request.operation = operation;
        Transfer::new(request, alignment)
    }

    fn errno(code: i32) -> io::Result<usize> {
        Err(io::Error::from_raw_os_error(code))
    }

    #[test]
    fn a_short_transfer_resumes_on_a_sector() {
        let mut read = transfer(Operation::Read, 512);
        assert!(read.advance(Ok(1300)).is_none());
        assert_eq!(read.remainder(), (8192 + 1024, 1024..4096));
        assert_eq!(read.advance(Ok(3072)).unwrap().unwrap(), 4096);
    }

    #[test]
    fn no_progress_ends_a_read_and_fails_a_write() {
        let mut read = transfer(Operation::Read, 512);
        assert!(read.advance(Ok(1300)).is_none());
        assert_eq!(read.advance(Ok(276)).unwrap().unwrap(), 1300);

        let stuck = transfer(Operation::Write, 1).advance(Ok(0)).unwrap();
        assert_eq!(stuck.unwrap_err().kind(), io::ErrorKind::WriteZero);
    }

    #[test]
    fn only_passing_errors_are_retried_and_not_for_ever() {
        for code in [libc::EAGAIN, libc::ECANCELED, libc::EFAULT] {
            let mut read = transfer(Operation::Read, 1);
            for _ in 0..MOST_RETRIES {
                assert!(read.advance(errno(libc::EINTR)).is_none());
                assert!(read.advance(errno(code)).is_none());
            }
            let last = read.advance(errno(code)).unwrap();
            assert_eq!(last.unwrap_err().raw_os_error(), Some(code));
        }
        let failed = transfer(Operation::Flush, 1).advance(errno(libc::EIO));
        assert!(failed.unwrap().is_err());
    }
}
