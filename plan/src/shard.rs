//! Splits a table's rows over machines, so that a query touches few of them.
//!
//! The count of shards that a query touches hardly ever changes when one row moves, which leaves a
//! local search blind. So a query's rows on a shard cost 1, q, q², ... instead of 1, 0, 0, ...: any
//! move towards a query's other rows then pays. Each pass moves every row to where it costs least,
//! and q falls from pass to pass until the cost is nearly the true one.
//!
//! Balance comes from prices, since hard limits would jam the search once the best shards are
//! full. A shard charges for the rows and the traffic that it has beyond its share.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::lists::Lists;
use crate::{Error, QueryLog, index, memory, narrow};

const SHARDS_MAX: usize = 1 << 16;
/// How far a shard's rows and traffic may exceed an even share, in percent.
const SLACK: u64 = 5;
const PASSES: u16 = 40;
/// q in the first pass and in the last. Some is left, as queries to come are not those of the log.
const SMOOTHING: [f32; 2] = [0.8, 0.2];
/// The random part of a cost in the first pass, for a row that one query names.
const NOISE: f32 = 1.5;
/// What one access pays on a shard with twice its share.
const PRICE: f32 = 2.0;
/// Passes at rising prices, for as long as a shard is over its limits.
const REPAIRS: usize = 12;
/// Moves of single rows can strand a whole group on two shards. So the search starts afresh, and
/// keeps its best result, for as long as it has gone through fewer ids than this.
const RESTART_IDS: usize = 1 << 18;
const STARTS_MAX: usize = 16;

/// The shard of each of `rows` rows, chosen so that queries like those of `log` touch few shards.
///
/// Every shard gets a row, and at most 5% more than an even share of them, rounded up. The log's
/// accesses are held to the same bound, as far as single hot rows allow. Rows that the log does not
/// name are dealt out in turn, so an empty log gives the id modulo `shards`. The same seed gives
/// the same result.
///
/// ```
/// use tilefeed_plan::{QueryLog, shard};
///
/// let log = QueryLog::from_queries([[0, 1, 2], [3, 4, 5]]);
/// let owners = shard(&log, 6, 2, 0)?;
/// assert_eq!(owners[..3], [owners[0]; 3]);
/// assert_eq!(owners[3..], [1 - owners[0]; 3]);
/// # Ok::<(), tilefeed_plan::Error>(())
/// ```
///
/// # Errors
/// If `shards` is not from 1 to 65,536, or is more than `rows`; if the log names a row that is not
/// there; or if there are 2^32 rows or ids, or more.
pub fn shard(log: &QueryLog, rows: u64, shards: usize, seed: u64) -> Result<Vec<u16>, Error> {
    let rows = check(log, rows, shards)?;
    let starts = (RESTART_IDS / log.ids().len().max(1)).clamp(1, STARTS_MAX);
    let splits = (0..starts).map(|start| {
        let deal = [Deal::InTurn, Deal::InRuns][start % 2];
        search(Split::new(
            log,
            rows,
            shards,
            seed ^ (start as u64) << 48,
            deal,
        ))
    });
    let best = splits.min_by_key(|split| (!split.is_balanced(), split.touches()));
    Ok(best.expect("there is a start").finish())
}

fn search(mut split: Split) -> Split {
    for pass in 0..PASSES {
        let left = f32::from(PASSES - 1 - pass) / f32::from(PASSES - 1);
        let smoothing = SMOOTHING[1] + (SMOOTHING[0] - SMOOTHING[1]) * left;
        split.pass(smoothing, NOISE * left, PRICE);
    }
    let prices = std::iter::successors(Some(PRICE), |price| Some(price * 2.0));
    for price in prices.skip(1).take(REPAIRS) {
        if split.is_balanced() {
            break;
        }
        split.pass(SMOOTHING[1], 0.0, price);
    }
    split
}

fn check(log: &QueryLog, rows: u64, shards: usize) -> Result<u32, Error> {
    let most = rows.min(SHARDS_MAX as u64);
    if !(1..=most).contains(&(shards as u64)) {
        return Err(Error::InvalidOption {
            name: "shards",
            cause: format!("{rows} rows make 1 to {most} shards, not {shards}"),
        });
    }
    log.check_ids(rows)?;
    let fits = u32::try_from(log.ids().len().max(log.len())).and(u32::try_from(rows));
    let narrow_rows = fits.map_err(|_| Error::Limit {
        cause: "sharding takes fewer than 2^32 rows, queries and ids".to_owned(),
    })?;
    // The best split so far is held beside the one at hand.
    let bytes = 2 * (6 * index(rows) + 16 * log.ids().len() + 8 * log.len());
    memory::claim(bytes).map_err(|cause| Error::Limit {
        cause: format!("sharding {rows} rows {cause}"),
    })?;
    Ok(narrow_rows)
}

/// How many of a query's rows are on a shard. A place whose count is zero is free.
#[derive(Clone, Copy, Default)]
struct Presence {
    shard: u16,
    count: u32,
}

/// An amount that the shards should share evenly.
struct Shares {
    held: Vec<u64>,
    even: f32,
    limit: u64,
}

impl Shares {
    fn new(total: u64, shards: usize) -> Self {
        let count = shards as u64;
        Self {
            held: vec![0; shards],
            even: total as f32 / shards as f32,
            limit: (total * (100 + SLACK) / 100 / count).max(total.div_ceil(count)),
        }
    }

    /// The share of an even one by which a shard would be over, with `more`.
    fn excess(&self, shard: usize, more: u64) -> f32 {
        ((self.held[shard] + more) as f32 / self.even - 1.0).max(0.0)
    }
}

/// Where the rows start.
#[derive(Clone, Copy)]
enum Deal {
    /// Hottest first, which shares the traffic.
    InTurn,
    /// Each shard takes a run of them, in the order of their first queries. On a small table one
    /// row is too large a share to move at any price, so groups have to start whole.
    InRuns,
}

struct Split {
    /// By row.
    owners: Vec<u16>,
    queries_of: Lists,
    /// By query, with a place for each shard that it could touch.
    presences: Lists<Presence>,
    /// The rows that the log names.
    named: Vec<u32>,
    sizes: Shares,
    traffic: Shares,
    random: Xoshiro256PlusPlus,
}

impl Split {
    fn new(log: &QueryLog, rows: u32, shards: usize, seed: u64, deal: Deal) -> Self {
        let (mut members, mut presences) = (Lists::default(), Lists::default());
        let mut distinct = Vec::new();
        for query in log.iter() {
            query.clone_into(&mut distinct);
            distinct.sort_unstable();
            distinct.dedup();
            members.push(distinct.iter().copied());
            presences.push(distinct.iter().take(shards).map(|_| Presence::default()));
        }
        let queries_of = members.transpose(rows as usize);
        let mut named = Vec::from_iter((0..rows).filter(|&row| !queries_of[row].is_empty()));
        match deal {
            Deal::InTurn => named.sort_by_key(|&row| Reverse(queries_of[row].len())),
            Deal::InRuns => named.sort_by_key(|&row| queries_of[row][0]),
        }
        let mut split = Self {
            owners: vec![0; rows as usize],
            sizes: Shares::new(rows.into(), shards),
            traffic: Shares::new(members.items().len() as u64, shards),
            queries_of,
            presences,
            named: named.clone(),
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
        };
        for (at, &row) in named.iter().enumerate() {
            let shard = match deal {
                Deal::InTurn => at % shards,
                Deal::InRuns => at * shards / named.len().max(shards),
            };
            split.put(row, u16::try_from(shard).expect("the shards were counted"));
        }
        split
    }

    fn put(&mut self, row: u32, shard: u16) {
        self.owners[row as usize] = shard;
        self.sizes.held[usize::from(shard)] += 1;
        self.traffic.held[usize::from(shard)] += self.queries_of[row].len() as u64;
        for &query in &self.queries_of[row] {
            let places = self.presences[query].iter_mut();
            // Its own place if it has one, and otherwise a free one.
            let place = places.min_by_key(|it| (it.shard != shard || it.count == 0, it.count));
            let place = place.expect("a query has a place for each of its rows");
            (place.shard, place.count) = (shard, place.count + 1);
        }
    }

    fn lift(&mut self, row: u32) {
        let shard = self.owners[row as usize];
        self.sizes.held[usize::from(shard)] -= 1;
        self.traffic.held[usize::from(shard)] -= self.queries_of[row].len() as u64;
        for &query in &self.queries_of[row] {
            let mut places = self.presences[query].iter_mut();
            let place = places.find(|it| it.shard == shard && it.count > 0);
            place.expect("the row was put there").count -= 1;
        }
    }

    fn pass(&mut self, smoothing: f32, noise: f32, price: f32) {
        let powers = std::iter::successors(Some(1.0), |power| Some(power * smoothing));
        let savings = Vec::from_iter(powers.map(|power: f32| 1.0 - power).take(32));
        let mut saved = vec![0.0; self.sizes.held.len()];
        let mut order = std::mem::take(&mut self.named);
        order.shuffle(&mut self.random);
        for &row in &order {
            if self.sizes.held[usize::from(self.owners[row as usize])] == 1 {
                continue;
            }
            self.lift(row);
            saved.fill(0.0);
            for &query in &self.queries_of[row] {
                for place in &self.presences[query] {
                    let saving = savings.get(place.count as usize);
                    saved[usize::from(place.shard)] += saving.unwrap_or(&1.0);
                }
            }
            let heat = self.queries_of[row].len();
            let noise = noise * (heat as f32).sqrt();
            let offers = (0..=u16::MAX).zip(&saved).map(|(shard, saved)| {
                let at = usize::from(shard);
                let traffic = heat as f32 * self.traffic.excess(at, heat as u64);
                let size = self.traffic.even / self.sizes.even * self.sizes.excess(at, 1);
                let chance = noise * self.random.random::<f32>();
                (price * (traffic + size) + chance - saved, shard)
            });
            let best = offers.min_by(|a, b| a.0.total_cmp(&b.0));
            self.put(row, best.expect("there is a shard").1);
        }
        self.named = order;
    }

    /// The shards that each query touches, added up.
    fn touches(&self) -> usize {
        self.presences
            .items()
            .iter()
            .filter(|it| it.count > 0)
            .count()
    }

    fn is_balanced(&self) -> bool {
        let within = |shares: &Shares| shares.held.iter().all(|&held| held <= shares.limit);
        within(&self.sizes) && within(&self.traffic)
    }

    /// Deals out the rows that the log does not name, and the coldest of any shard that is too full.
    fn finish(mut self) -> Vec<u16> {
        let heat = |row: u32| self.queries_of[row].len();
        self.named.sort_by_key(|&row| heat(row));
        self.named.retain(|&row| {
            let size = &mut self.sizes.held[usize::from(self.owners[row as usize])];
            let evicted = *size > self.sizes.limit;
            *size -= u64::from(evicted);
            evicted
        });
        let sizes = self.sizes.held.iter().copied().zip(0..=u16::MAX);
        let mut smallest: BinaryHeap<_> = sizes.map(Reverse).collect();
        let unnamed = (0..narrow(self.owners.len())).filter(|&row| heat(row) == 0);
        for row in self.named.iter().copied().chain(unnamed) {
            let Reverse((size, shard)) = &mut *smallest.peek_mut().expect("there is a shard");
            (*size, self.owners[row as usize]) = (*size + 1, *shard);
        }
        self.owners
    }
}
