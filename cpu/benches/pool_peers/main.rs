//! Sums of bags beside PyTorch and FBGEMM: the same pages, the same bags, as many threads.
//!
//! The sides take turns, round after round, because a machine's speed drifts; a ratio is the median
//! of the ratios within each round. Each peer first has its sums compared with tilefeed's, and
//! tries its settings: 32- or 64-bit indices, and its own threads or the calls `split` among
//! Python's. It is not charged for what a call of one row takes. Both sides'
//! threads are held to the same cores.
//!
//! Needs Linux. `PYTHON` names an interpreter that has `torch` and `fbgemm-gpu-cpu`. Arguments
//! replace the defaults: `tables=256KiB,8MiB,1GiB,1GiB-huge types=f32,f16,int8
//! widths=32,64,128,256 threads=1,2 bag=32`.

#[path = "../common/mod.rs"]
mod common;
mod memory;
mod options;

use std::{
    thread,
    time::{Duration, Instant},
};

use bytemuck::cast_slice;
use common::{Result, Samples, Script};
use options::{Options, Table};
use rand::{Rng, SeedableRng, seq::SliceRandom};
use rand_xoshiro::Xoshiro256PlusPlus;
use tilefeed_core::host::Team;
use tilefeed_cpu::{Bags, Codec, Kernels, Mode, RowFormat, Rows};

const ROUNDS: usize = 9;
/// Calls in a turn. Together they read more than a last-level cache holds.
const CALLS: usize = 8;
/// Values that one call reads, which take half a millisecond or more.
const CALL_VALUES: usize = 1 << 23;
/// A table repeats this many distinct rows.
const DISTINCT_ROWS: usize = 4099;
const LINE_VALUES: usize = 16;
/// Long enough for the other side's threads to stop spinning.
const PAUSE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
struct Peer {
    name: &'static str,
    package: &'static str,
    /// The one layout of int8 rows that its operator takes.
    int8: Codec,
    target: f64,
}

const PEERS: [Peer; 2] = [
    Peer {
        name: "PyTorch",
        package: "torch",
        int8: Codec::Int8Fused,
        target: 1.2,
    },
    Peer {
        name: "FBGEMM",
        package: "fbgemm-gpu-cpu",
        int8: Codec::Int8Tbe,
        target: 1.0,
    },
];

struct Call {
    offsets: Vec<u32>,
    picks: Vec<u32>,
}

impl Call {
    /// Uniformly random picks, in pairs of bags whose lengths are `bag - n` and `bag + n`.
    fn new(rng: &mut impl Rng, rows: Rows<'_>, bag: u32) -> Result<Self> {
        let pairs = u32::try_from(CALL_VALUES / rows.format().width())?.div_ceil(2 * bag);
        let mut lengths = Vec::new();
        for _ in 0..pairs {
            let length = rng.random_range(1..2 * bag);
            lengths.extend([length, 2 * bag - length]);
        }
        // A branch predictor must not learn one bag's length from its neighbour's.
        lengths.shuffle(rng);
        let mut offsets = vec![0];
        for length in lengths {
            offsets.push(offsets[offsets.len() - 1] + length);
        }
        let count = u32::try_from(rows.count())?;
        let picks = (0..pairs * 2 * bag)
            .map(|_| rng.random_range(0..count))
            .collect();
        Ok(Self { offsets, picks })
    }
}

/// A table and the calls of one turn, which the script knows too.
struct Case<'a> {
    rows: Rows<'a>,
    calls: Vec<Call>,
    sums: Vec<f32>,
}

impl<'a> Case<'a> {
    fn new(script: &mut Script, table: &'a mut [u8], format: RowFormat, bag: u32) -> Result<Self> {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let (codec, width, row_bytes) = (format.codec(), format.width(), format.row_bytes());
        let values = common::normal(&mut rng, DISTINCT_ROWS * width);
        let mut distinct = vec![0; DISTINCT_ROWS * row_bytes];
        Kernels::best().encode_rows(format, &values, &mut distinct)?;
        let bytes = table.len() - table.len() % row_bytes;
        for run in table[..bytes].chunks_mut(distinct.len()) {
            run.copy_from_slice(&distinct[..run.len()]);
        }
        let rows = Rows::new(format, &table[..bytes])?;

        let calls = (0..CALLS).map(|_| Call::new(&mut rng, rows, bag));
        let calls = calls.collect::<Result<Vec<_>>>()?;
        let (bags, picks) = (calls[0].offsets.len() - 1, calls[0].picks.len());
        let mut sums = vec![0.0; bags * width];
        let mut question = Vec::from(format!(
            "case {codec} {width} {bytes} {CALLS} {bags} {picks}\n"
        ));
        for Call { offsets, picks } in &calls {
            Kernels::best().pool(rows, Bags::new(picks, offsets), Mode::Sum, &mut sums)?;
            for part in [cast_slice(offsets), cast_slice(picks), cast_slice(&sums)] {
                question.extend_from_slice(part);
            }
        }
        script.ask(question)?;
        sums.extend([0.0; LINE_VALUES]);
        Ok(Self { rows, calls, sums })
    }

    /// The seconds for all the calls. As for the peers, one call comes first and is not timed.
    fn time(&mut self, team: &mut Team) -> Result<f64> {
        // The peers' allocator starts their results on a cache line too.
        let skip = self.sums.as_ptr().align_offset(4 * LINE_VALUES);
        let len = self.sums.len() - LINE_VALUES;
        let sums = &mut self.sums[skip..][..len];
        let mut run = |calls: &[Call]| {
            let start = Instant::now();
            for Call { offsets, picks } in calls {
                let bags = Bags::new(picks, offsets);
                Kernels::best().pool_on(team, self.rows, bags, Mode::Sum, sums)?;
            }
            Ok(start.elapsed().as_secs_f64())
        };
        run(&self.calls[CALLS - 1..])?;
        run(&self.calls)
    }

    /// Prints a line of the report, and returns whether it meets the target.
    fn race(
        &mut self,
        script: &mut Script,
        peer: Peer,
        table: Table,
        threads: usize,
    ) -> Result<bool> {
        let Peer { name, target, .. } = peer;
        let mut team = Team::with_workers(threads)?;
        // The workers start here, in time for the script to give each side's threads their cores.
        self.time(&mut team)?;
        let setting = script.ask(format!("tune {name} {threads}\n"))?;
        let millions = (CALLS * self.calls[0].picks.len()) as f64 / 1e6;
        let [mut ours, mut theirs, mut ratios] = <[Samples; 3]>::default();
        for _ in 0..ROUNDS {
            thread::sleep(PAUSE);
            let our_seconds = self.time(&mut team)?;
            thread::sleep(PAUSE);
            let their_seconds: f64 = script.ask(format!("time {name}\n"))?.parse()?;
            ours.push(millions / our_seconds);
            theirs.push(millions / their_seconds);
            ratios.push(their_seconds / our_seconds);
        }
        let (codec, width) = (self.rows.format().codec(), self.rows.format().width());
        let met = ratios.median() >= target;
        println!(
            "| {} | {codec} | {width} | {threads} | {name} | {ours:.0} | {theirs:.0} | {ratios:.2} | {} | {setting} |",
            table.name,
            if met { "met" } else { "missed" },
        );
        Ok(met)
    }
}

/// The peers that the script found. The others are reported.
fn installed(script: &mut Script) -> Result<Vec<Peer>> {
    let mut found = Vec::new();
    for (peer, version) in PEERS.into_iter().zip(script.ask("peers\n")?.split(',')) {
        let Peer {
            name,
            package,
            target,
            ..
        } = peer;
        if version.is_empty() {
            println!("{name}: skipped. Install `{package}` with pip, and set PYTHON.");
        } else {
            println!("{name} {version}: the target is {target:.1} times its speed.");
            found.push(peer);
        }
    }
    Ok(found)
}

fn main() -> Result<()> {
    let options = Options::parse(common::arguments())?;
    let arguments = [memory::ADDRESS, memory::CAPACITY];
    let script = &mut Script::start(include_str!("peer.py"), &arguments, "torch")?;
    let peers = installed(script)?;
    if peers.is_empty() {
        return Ok(());
    }
    let memory = memory::map(script)?;

    let (kernels, bag) = (Kernels::best().name(), options.bag);
    println!(
        "tilefeed on {kernels}. Bags of 1 to {} rows; {ROUNDS} rounds.",
        2 * bag - 1
    );
    println!("Speeds are in millions of rows a second.\n");
    println!(
        "| Table | Type | Width | Threads | Peer | tilefeed | The peer | Ratio | Target | Setting |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    let (mut met, mut raced) = (0, 0);
    for &table in &options.tables {
        if table.huge && !memory::make_huge(script, memory)? {
            println!(
                "| {} | skipped: needs Linux 6.1 and free huge pages |",
                table.name
            );
            continue;
        }
        for &codec in &options.codecs {
            for &width in &options.widths {
                for group in peers.chunk_by(|_, _| !codec.is_quantised()) {
                    let codec = if codec.is_quantised() {
                        group[0].int8
                    } else {
                        codec
                    };
                    let format = RowFormat::new(codec, width)?;
                    let mut case = Case::new(script, &mut memory[..table.bytes], format, bag)?;
                    for &threads in &options.threads {
                        for &peer in group {
                            met += usize::from(case.race(script, peer, table, threads)?);
                            raced += 1;
                        }
                    }
                }
            }
        }
    }
    println!("\nThe target is met in {met} of {raced}.");
    Ok(())
}
