//! Merging a search's lists without the host.

use std::any::Any;
use std::fmt::{self, Debug};

use crate::{Error, Search, Usage};

/// A device's own handle on rows that it keeps. Only its back end's [`Collective`] knows the type.
pub type Resident = Box<dyn Any + Send + Sync>;

/// A way for devices to pass their lists straight to one of them, such as NCCL.
///
/// Only tilefeed's own back ends implement it.
pub trait Collective: Debug + Send + Sync {
    /// Does `job`, whose table is the rows of `shards` in order. The outputs have been checked.
    ///
    /// # Errors
    /// If it cannot join these devices, or it or one of them fails. It gives up rather than wait
    /// for ever. The [`Group`](crate::Group) then searches again, and merges on the host.
    #[doc(hidden)]
    fn search(
        &self,
        shards: &[Resident],
        job: &Search,
        ids: &mut [i64],
        distances: &mut [f32],
    ) -> Result<Usage, Error>;

    /// Lets go of the devices, because one of them was lost.
    #[doc(hidden)]
    fn disconnect(&self);
}

/// Where a search's lists were merged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Merge {
    /// On a device, through the group's [`Collective`].
    Collective,
    /// On the host.
    #[non_exhaustive]
    Host {
        /// Why no collective did it.
        reason: String,
    },
}

impl fmt::Display for Merge {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Collective => f.write_str("on a device"),
            Self::Host { reason } => write!(f, "on the host: {reason}"),
        }
    }
}
