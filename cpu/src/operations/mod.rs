//! Distances, search, matrix products, and the geo and graph operations.
//!
//! Each operation is a type whose constructor checks its arguments, and a method of
//! [`Kernels`](crate::Kernels) that runs it on some [`Workers`]. The type's page
//! defines the result, and [`mod@reference`] computes it plainly. Neither the instruction set, the
//! number of workers nor the other queries of a batch change a bit.
//!
//! ```
//! use tilefeed_cpu::operations::{Caller, Matrix, Metric, Search};
//! use tilefeed_cpu::Kernels;
//!
//! let table = Matrix::new(&[0.0, 0.0, 3.0, 4.0, 1.0, 1.0], 2)?;
//! let queries = Matrix::new(&[3.0, 3.0], 2)?;
//! let search = Search::new(table.into(), queries, Metric::L2, 2)?;
//!
//! let (mut ids, mut distances) = ([0; 2], [0.0; 2]);
//! Kernels::best().search(&mut Caller, &search, &mut ids, &mut distances)?;
//! assert_eq!((ids, distances), ([1, 2], [1.0, 8.0]));
//! # Ok::<(), tilefeed_cpu::operations::Error>(())
//! ```
//!
//! Unlike pooling, these need an allocator. None needs `std`.

mod arguments;
mod error;
mod kernels;
mod lanes;
mod nearest;
pub mod reference;
#[cfg(test)]
mod tests;

pub use arguments::{
    geo::{Containment, Edge, Haversine, Polygon},
    graph::{BreadthFirst, Graph, ShortestPaths},
    matrix::{Matrix, Product},
    metric::Metric,
    vector::{Distances, Order, Search, TopK},
};
pub use error::Error;
pub use nearest::Nearest;

#[cfg(feature = "rayon")]
pub use crate::workers::CurrentPool;
pub use crate::workers::{Caller, Workers};

/// The id that fills a list of neighbours when there are too few.
pub const NO_ID: i64 = -1;

/// The hop count of a vertex that cannot be reached, and the predecessor of one that has none.
pub const UNREACHED: u32 = u32::MAX;

/// The radius of the sphere on which [`Haversine`] measures: the Earth's mean radius.
pub const EARTH_RADIUS_METRES: f64 = 6_371_008.8;
