//! The tasks that a device runs.

#![allow(unsafe_code)]

use std::borrow::Cow;

use super::event::when_settled;
use super::{Event, Queue, Task, without_panic};
use crate::Error;
use crate::driver::{Arg, Buffer, Grid, Kernel, Pinned, Scalar, Stream};

/// On a queue with no device, each of these tasks fails with [`Error::Misuse`].
impl Queue {
    /// Launches a kernel.
    ///
    /// # Safety
    /// As for [`Stream::launch`].
    pub unsafe fn launch(
        &self,
        after: &[&Event],
        kernel: &Kernel,
        grid: Grid,
        args: &[Arg],
    ) -> Task {
        let own = |arg: &Arg| match *arg {
            Arg::Buffer(buffer) => OwnedArg::Buffer(buffer.clone()),
            Arg::Scalar(scalar) => OwnedArg::Scalar(scalar),
        };
        let (kernel, args): (_, Vec<_>) = (kernel.clone(), args.iter().map(own).collect());
        self.on_device(kernel.name().to_owned(), after, move |stream| {
            let args: Vec<_> = args.iter().map(OwnedArg::borrow).collect();
            // SAFETY: these are the kernel, grid and arguments that the caller vouched for.
            unsafe { stream.launch(&kernel, grid, &args) }
        })
    }

    /// Fills `to` from the start of `from`, which is pinned memory or a task that gives some. The
    /// result is that memory.
    pub fn upload(
        &self,
        after: &[&Event],
        from: impl Into<Task<Pinned>>,
        to: &Buffer,
    ) -> Task<Pinned> {
        let to = to.clone();
        let task = self.submit_with(after, from.into(), move |stream, mut from| {
            stream.upload(&mut from, 0, &to).map(|_| from)
        });
        task.named("upload")
    }

    /// Copies `from` to the start of `to`, which is pinned memory or a task that gives some. The
    /// result is that memory.
    pub fn download(
        &self,
        after: &[&Event],
        from: &Buffer,
        to: impl Into<Task<Pinned>>,
    ) -> Task<Pinned> {
        let from = from.clone();
        let task = self.submit_with(after, to.into(), move |stream, mut to| {
            stream.download(&from, &mut to, 0).map(|_| to)
        });
        task.named("download")
    }

    /// Makes one task of whatever `work` puts on the stream that it is given.
    pub fn submit<T: Send + 'static>(
        &self,
        after: &[&Event],
        work: impl FnOnce(&mut Stream) -> Result<T, Error> + Send + 'static,
    ) -> Task<T> {
        self.on_device("submit", after, work)
    }

    /// Like [`submit`](Self::submit), and also depends on `input`, whose result `work` takes.
    fn submit_with<I: Send + 'static, T: Send + 'static>(
        &self,
        after: &[&Event],
        input: Task<I>,
        work: impl FnOnce(&mut Stream, I) -> Result<T, Error> + Send + 'static,
    ) -> Task<T> {
        let (event, take) = input.into_parts();
        self.submit(&[after, &[&event]].concat(), |stream| work(stream, take()))
    }

    fn on_device<T: Send + 'static>(
        &self,
        name: impl Into<Cow<'static, str>>,
        after: &[&Event],
        work: impl FnOnce(&mut Stream) -> Result<T, Error> + Send + 'static,
    ) -> Task<T> {
        let task = self.task(name);
        let outlet = task.outlet();
        let Some(lanes) = self.lanes.clone() else {
            outlet.end(Err(Error::Misuse("the queue has no device".to_owned())));
            return task;
        };
        let after: Vec<_> = after.iter().copied().cloned().collect();
        when_settled(
            &after.clone(),
            Box::new(move || outlet.settle(without_panic(|| lanes.issue(&after, work)))),
        );
        task
    }
}

enum OwnedArg {
    Buffer(Buffer),
    Scalar(Scalar),
}

impl OwnedArg {
    fn borrow(&self) -> Arg<'_> {
        match self {
            Self::Buffer(buffer) => Arg::Buffer(buffer),
            Self::Scalar(scalar) => Arg::Scalar(*scalar),
        }
    }
}
