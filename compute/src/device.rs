//! What every back end implements.

use std::fmt::Debug;
use std::ops::AddAssign;

use crate::driver::Context;
use crate::{
    BreadthFirst, BufferLookup, Class, Containment, Distances, Error, Facts, Gather, Group,
    Haversine, Operation, Pool, Product, Resident, Rows, Search, ShortestPaths, TopK,
};

/// Something that computes. It may be called from many threads at once.
///
/// An operation's type defines its result, and [`parity`](crate::parity) says how far a device may
/// stray from that. Every operation has a default, which returns [`Error::Unsupported`]. So a back end implements
/// those that it has, and a new operation breaks none. After [`Error::Failed`] the output may be
/// partly written; after any other error it is untouched.
///
/// # Errors
///
/// An operation fails with [`Error::Invalid`] if an output has the wrong length, and otherwise only
/// if the device cannot do the work.
#[expect(clippy::missing_errors_doc, reason = "said once, above")]
pub trait Device: Debug + Send + Sync {
    /// The name that selects it, such as `cpu` or `ipu-sim`.
    fn name(&self) -> &str;

    /// Asks the device about itself.
    fn facts(&self) -> Result<Facts, Error> {
        match self.context() {
            Some(context) => context.facts(),
            None => Ok(Facts::new(Class::Software, self.name())),
        }
    }

    /// Its memory, its streams and the budget of its operations, if it is driven like a GPU.
    fn context(&self) -> Option<Context> {
        None
    }

    /// The group that it is, or stands for, if it is several devices.
    fn group(&self) -> Option<Group> {
        None
    }

    /// Sends `rows` to the device's own memory, outside any operation's budget. The result is this
    /// device, except that an operation on those very bytes no longer sends them.
    fn keep<'a>(&self, rows: Rows<'a>) -> Result<Box<dyn Device + 'a>, Error> {
        let _ = rows;
        Err(Error::unsupported(self.name(), "keep rows in its memory"))
    }

    /// Its copy of `rows`, if it [keeps](Self::keep) them where a
    /// [`Collective`](crate::Collective) could search them.
    #[doc(hidden)]
    fn resident(&self, rows: Rows) -> Option<Resident> {
        let _ = rows;
        None
    }

    /// Decodes the picked rows into `output`, one after another.
    fn gather(&self, job: &Gather, output: &mut [f32]) -> Result<Usage, Error> {
        job.check_output(output)?;
        Err(Operation::Gather.missing_on(self.name()))
    }

    /// Pools each bag into one row of `output`.
    fn pool(&self, job: &Pool, output: &mut [f32]) -> Result<Usage, Error> {
        job.check_output(output)?;
        Err(Operation::Pool.missing_on(self.name()))
    }

    /// Gathers or pools rows that lie in buffers of its [`context`](Self::context). No other
    /// device can take its place, and it never waits for memory that others hold.
    #[doc(hidden)]
    fn lookup_in_buffers(&self, job: &BufferLookup, output: &mut [f32]) -> Result<Usage, Error> {
        job.check_output(output)?;
        Err(Error::unsupported(
            self.name(),
            "look rows up in its memory",
        ))
    }

    /// Measures from every query to every row.
    fn distances(&self, job: &Distances, output: &mut [f32]) -> Result<Usage, Error> {
        job.check_output(output)?;
        Err(Operation::Distances.missing_on(self.name()))
    }

    /// Takes the best of each row of scores.
    fn top_k(&self, job: &TopK, ids: &mut [i64], scores: &mut [f32]) -> Result<Usage, Error> {
        job.check_output(ids, scores)?;
        Err(Operation::TopK.missing_on(self.name()))
    }

    /// Finds the nearest rows to each query, exactly.
    fn search(&self, job: &Search, ids: &mut [i64], distances: &mut [f32]) -> Result<Usage, Error> {
        job.check_output(ids, distances)?;
        Err(Operation::Search.missing_on(self.name()))
    }

    /// Multiplies two matrices.
    fn product(&self, job: &Product, output: &mut [f32]) -> Result<Usage, Error> {
        job.check_output(output)?;
        Err(Operation::Product.missing_on(self.name()))
    }

    /// Measures between pairs of places on the globe.
    fn haversine(&self, job: &Haversine, metres: &mut [f32]) -> Result<Usage, Error> {
        job.check_output(metres)?;
        Err(Operation::Haversine.missing_on(self.name()))
    }

    /// Says which points are in a polygon.
    fn containment(&self, job: &Containment, inside: &mut [bool]) -> Result<Usage, Error> {
        job.check_output(inside)?;
        Err(Operation::Containment.missing_on(self.name()))
    }

    /// Counts the fewest edges from a source to each vertex.
    fn breadth_first(&self, job: &BreadthFirst, hops: &mut [u32]) -> Result<Usage, Error> {
        job.check_output(hops)?;
        Err(Operation::BreadthFirst.missing_on(self.name()))
    }

    /// Measures the shortest path from a source to each vertex.
    fn shortest_paths(&self, job: &ShortestPaths, lengths: &mut [f32]) -> Result<Usage, Error> {
        job.check_output(lengths)?;
        Err(Operation::ShortestPaths.missing_on(self.name()))
    }
}

/// A row that a search of a stored table, or of an index, found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Neighbour {
    /// Its number, or its key in a table that has keys.
    pub id: u64,
    /// How far it is from the query.
    pub distance: f32,
}

/// What an operation cost. Usages add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// How many times the device was started. Work that does not fit takes several steps.
    pub steps: u64,
    /// Bytes sent to the device's own memory.
    pub bytes_sent: u64,
    /// Bytes fetched from it.
    pub bytes_fetched: u64,
    /// How often a [`Resilient`](crate::Resilient) device tried again.
    pub retries: u64,
    /// How many operations it gave to the CPU instead.
    pub fallbacks: u64,
    /// How many shares of a [`Group`]'s work, or ranges of its kept rows, left their device.
    pub moves: u64,
    /// How many of a group's searches were merged on a device, and not on the host.
    pub collective_merges: u64,
    /// For a simulated device, the cycles of its model, transfers included.
    pub simulated_cycles: Option<u64>,
    /// The part of `simulated_cycles` that was not spent on transfers to and from the host.
    pub simulated_device_cycles: Option<u64>,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        let sum = |a: Option<u64>, b| a.into_iter().chain(b).reduce(u64::saturating_add);
        *self = Self {
            steps: self.steps + other.steps,
            bytes_sent: self.bytes_sent + other.bytes_sent,
            bytes_fetched: self.bytes_fetched + other.bytes_fetched,
            retries: self.retries + other.retries,
            fallbacks: self.fallbacks + other.fallbacks,
            moves: self.moves + other.moves,
            collective_merges: self.collective_merges + other.collective_merges,
            simulated_cycles: sum(self.simulated_cycles, other.simulated_cycles),
            simulated_device_cycles: sum(
                self.simulated_device_cycles,
                other.simulated_device_cycles,
            ),
        };
    }
}

/// Implements every operation of a [`Device`] that wraps others, as a call of its
/// `route(&self, Operation, &mut Call) -> Result<Usage, Error>`.
macro_rules! route_operations {
    () => {
        $crate::device::route_operations! {
            gather(Gather, output: f32)
            pool(Pool, output: f32)
            distances(Distances, output: f32)
            top_k(TopK, ids: i64, scores: f32)
            search(Search, ids: i64, distances: f32)
            product(Product, output: f32)
            haversine(Haversine, metres: f32)
            containment(Containment, inside: bool)
            breadth_first(BreadthFirst, hops: u32)
            shortest_paths(ShortestPaths, lengths: f32)
        }
    };
    ($($method:ident($job:ident $(, $output:ident: $value:ty)+))+) => {$(
        fn $method(
            &self,
            job: &$crate::$job
            $(, $output: &mut [$value])+
        ) -> Result<$crate::Usage, $crate::Error> {
            job.check_output($($output),+)?;
            self.route($crate::Operation::$job, &mut |device| device.$method(job $(, $output)+))
        }
    )+};
}

pub(crate) use route_operations;

/// An operation with its arguments and outputs, which any device can be asked to do.
pub(crate) type Call<'a> = dyn FnMut(&dyn Device) -> Result<Usage, Error> + 'a;
