//! Exact search beside FAISS's flat index, on the same rows and the same number of threads.
//!
//! The two take turns, round after round, because a machine's speed drifts; the ratio is the
//! median of the ratios within each round. FAISS first tries its settings and keeps the fastest.
//!
//! `PYTHON` names an interpreter that has `faiss-cpu` and `threadpoolctl`. Arguments, if any, pick
//! the metrics: `l2`, `dot`.

#[path = "../common/mod.rs"]
mod common;

use std::{
    thread,
    time::{Duration, Instant},
};

use common::{Result, Samples, Script};
use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;
use tilefeed_core::host::Team;
use tilefeed_cpu::{
    Kernels, Rows,
    operations::{Matrix, Metric, Search},
};

const ROWS: usize = 1_000_000;
const QUERIES: usize = 256;
const WIDTH: usize = 128;
const K: usize = 10;
const ROUNDS: usize = 9;
/// Long enough for the other side's threads to stop spinning.
const PAUSE: Duration = Duration::from_millis(50);

/// The seconds for one of FAISS's searches, and the ids that it found.
fn time(faiss: &mut Script, repeats: u32) -> Result<(f64, Vec<i64>)> {
    let answer = faiss.ask(format!("time {repeats}\n"))?;
    let (seconds, ids) = answer.split_once(' ').ok_or("no ids")?;
    let ids = ids
        .split(' ')
        .map(|id| Ok(id.parse()?))
        .collect::<Result<_>>()?;
    Ok((seconds.parse()?, ids))
}

fn race(team: &mut Team, faiss: &mut Script, job: &Search<'_>) -> Result<()> {
    let (metric, queries) = (job.metric(), job.queries().count());
    let setting = faiss.ask(format!("tune {metric} {queries}\n"))?;
    let repeats = if queries == 1 { 10 } else { 1 };
    let (mut ids, mut distances) = (vec![0; job.output_len()], vec![0.0; job.output_len()]);
    let [mut ours, mut theirs, mut ratios] = <[Samples; 3]>::default();
    let mut shared = 0;
    for _ in 0..ROUNDS {
        thread::sleep(PAUSE);
        let start = Instant::now();
        for _ in 0..repeats {
            Kernels::best().search(team, job, &mut ids, &mut distances)?;
        }
        let our_seconds = (start.elapsed() / repeats).as_secs_f64();
        thread::sleep(PAUSE);
        let (their_seconds, their_ids) = time(faiss, repeats)?;

        ours.push(our_seconds * 1e3);
        theirs.push(their_seconds * 1e3);
        ratios.push(their_seconds / our_seconds);
        let lists = ids.chunks(K).zip(their_ids.chunks(K));
        shared = lists
            .map(|(a, b)| a.iter().filter(|id| b.contains(id)).count())
            .sum();
    }
    let all = ids.len();
    println!(
        "| {metric} | {queries} | {ours} | {theirs} | {ratios:.2} | {setting} | {shared} of {all} |"
    );
    // FAISS's rounding may swap a last neighbour now and then, but no more.
    if shared * 100 < all * 99 {
        return Err("the two disagree".into());
    }
    Ok(())
}

fn main() -> Result<()> {
    let mut metrics = common::arguments()
        .map(|name| Ok(name.parse()?))
        .collect::<Result<Vec<_>>>()?;
    if metrics.is_empty() {
        metrics = vec![Metric::L2, Metric::Dot];
    }

    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let values = common::normal(&mut rng, (ROWS + QUERIES) * WIDTH);
    let (table, queries) = values.split_at(ROWS * WIDTH);

    let mut team = Team::new()?;
    let threads = team.worker_count();
    let mut faiss = Script::start(
        include_str!("peer.py"),
        &[ROWS, QUERIES, WIDTH, K, threads],
        "faiss-cpu and threadpoolctl",
    )?;
    let peer = faiss.ask(Rows::from(Matrix::new(&values, WIDTH)?).bytes())?;
    println!("{ROWS} standard normal rows of {WIDTH}, k = {K}, {threads} threads, {ROUNDS} rounds");
    println!("tilefeed on {}; {peer}\n", Kernels::best().name());
    println!(
        "| Metric | Queries | tilefeed, ms | FAISS, ms | Times as fast | FAISS's setting | Same ids |"
    );
    println!("|---|---|---|---|---|---|---|");
    for metric in metrics {
        for count in [1, QUERIES] {
            let queries = Matrix::new(&queries[..count * WIDTH], WIDTH)?;
            let job = Search::new(Matrix::new(table, WIDTH)?.into(), queries, metric, K)?;
            race(&mut team, &mut faiss, &job)?;
        }
    }
    Ok(())
}
