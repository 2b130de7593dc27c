//! Great-circle distances in `f32`, in a form in which nothing cancels.

use core::{array, f32::consts};

use tilefeed_core::split;

use super::{spread, work};
use crate::{
    Kernels,
    operations::{
        EARTH_RADIUS_METRES, Error, Haversine, Workers,
        lanes::{Isa, LANES, Lanes, with_lanes},
        reference::narrow,
    },
    workers::shares,
};

/// The Taylor series of `sin x`, by odd powers. Up to a right angle, the rest is below 10⁻⁹.
const SINE: [f32; 7] = [
    1.0,
    -1.0 / 6.0,
    1.0 / 120.0,
    -1.0 / 5_040.0,
    1.0 / 362_880.0,
    -1.0 / 39_916_800.0,
    1.0 / 6_227_020_800.0,
];

/// That of `atan x`. Up to the tangent of 22.5°, the rest is below 10⁻⁸.
const ARCTANGENT: [f32; 9] = [
    1.0,
    -1.0 / 3.0,
    1.0 / 5.0,
    -1.0 / 7.0,
    1.0 / 9.0,
    -1.0 / 11.0,
    1.0 / 13.0,
    -1.0 / 15.0,
    1.0 / 17.0,
];

impl Kernels {
    /// Computes [`Haversine`].
    ///
    /// # Errors
    ///
    /// If `out` has the wrong length, or a team cannot start its workers.
    pub fn haversine(
        self,
        workers: &mut impl Workers,
        job: &Haversine<'_>,
        out: &mut [f32],
    ) -> Result<(), Error> {
        job.check_output(out)?;
        let shares = shares(workers, out.len(), work([out.len(), 32]));
        spread(workers, split::rows(out, 1, shares), |(share, out)| {
            fill(Isa::of(self), job, share.start, out);
        })
    }
}

fn fill(isa: Isa, job: &Haversine<'_>, first: usize, out: &mut [f32]) {
    with_lanes!(isa, lanes => {
        for (first, out) in (first..).step_by(LANES).zip(out.chunks_mut(LANES)) {
            let metres = metres(lanes, load(lanes, job.from(), first), load(lanes, job.to(), first));
            if out.len() == LANES {
                lanes.store(metres, out);
            } else {
                let mut all = [0.0; LANES];
                lanes.store(metres, &mut all);
                out.copy_from_slice(&all[..out.len()]);
            }
        }
    });
}

/// The latitudes and longitudes from `first` on. Where they run out, the last is repeated.
#[inline(always)]
fn load<L: Lanes>(lanes: L, places: &[[f32; 2]], first: usize) -> [L::Vector; 2] {
    if let &[[latitude, longitude]] = places {
        return [lanes.splat(latitude), lanes.splat(longitude)];
    }
    let places: [_; LANES] = match places[first..].first_chunk() {
        Some(&whole) => whole,
        None => array::from_fn(|lane| places[(first + lane).min(places.len() - 1)]),
    };
    let (latitudes, longitudes) = (places.map(|place| place[0]), places.map(|place| place[1]));
    [lanes.load(&latitudes), lanes.load(&longitudes)]
}

#[inline(always)]
fn metres<L: Lanes>(
    lanes: L,
    [lat1, lon1]: [L::Vector; 2],
    [lat2, lon2]: [L::Vector; 2],
) -> L::Vector {
    // Across the antimeridian, each side's part is exact where 360° less the whole is not.
    let direct = lanes.abs(lanes.sub(lon2, lon1));
    let around = lanes.add(short_of(lanes, 180.0, lon1), short_of(lanes, 180.0, lon2));
    let apart = lanes.select(lanes.less(around, direct), around, direct);

    let half = lanes.splat(0.5);
    let half_apart = lanes.mul(apart, half);
    let parallels = lanes.mul(cosine(lanes, lat1), cosine(lanes, lat2));
    let rise = sine(lanes, lanes.mul(lanes.sub(lat2, lat1), half));
    let mean = sine(lanes, lanes.mul(lanes.add(lat2, lat1), half));
    // The sine and the cosine of half the angle between the places.
    let near = length(lanes, rise, parallels, sine(lanes, half_apart));
    let far = length(lanes, mean, parallels, cosine(lanes, half_apart));

    // Halving once more, from whichever end is closer, leaves at most 22.5°.
    let close = lanes.less(near, far);
    let (least, most) = (
        lanes.select(close, near, far),
        lanes.select(close, far, near),
    );
    let tangent = lanes.div(least, lanes.add(lanes.splat(1.0), most));
    let angle = odd_series(lanes, &ARCTANGENT, tangent);
    let quarter = lanes.select(
        close,
        angle,
        lanes.sub(lanes.splat(consts::FRAC_PI_4), angle),
    );
    lanes.mul(quarter, lanes.splat(narrow(4.0 * EARTH_RADIUS_METRES)))
}

/// `√(a² + weight × b²)`.
#[inline(always)]
fn length<L: Lanes>(lanes: L, a: L::Vector, weight: L::Vector, b: L::Vector) -> L::Vector {
    lanes.sqrt(lanes.mul_add(a, a, lanes.mul(weight, lanes.mul(b, b))))
}

#[inline(always)]
fn short_of<L: Lanes>(lanes: L, limit: f32, degrees: L::Vector) -> L::Vector {
    lanes.sub(lanes.splat(limit), lanes.abs(degrees))
}

#[inline(always)]
fn cosine<L: Lanes>(lanes: L, degrees: L::Vector) -> L::Vector {
    sine(lanes, short_of(lanes, 90.0, degrees))
}

#[inline(always)]
fn sine<L: Lanes>(lanes: L, degrees: L::Vector) -> L::Vector {
    odd_series(
        lanes,
        &SINE,
        lanes.mul(degrees, lanes.splat(consts::PI / 180.0)),
    )
}

#[inline(always)]
fn odd_series<L: Lanes, const N: usize>(lanes: L, terms: &[f32; N], x: L::Vector) -> L::Vector {
    let square = lanes.mul(x, x);
    let mut sum = lanes.splat(terms[N - 1]);
    for term in (0..N - 1).rev() {
        sum = lanes.mul_add(sum, square, lanes.splat(terms[term]));
    }
    lanes.mul(sum, x)
}
