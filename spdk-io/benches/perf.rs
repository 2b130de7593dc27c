//! Random 4 KiB reads from one `nvmf_tgt`, by a queue and by SPDK's own `spdk_nvme_perf` in turn.
//!
//! The target has one core, and both clients run on another. Arguments are the depths to try.

#[expect(dead_code, reason = "only the tests stop their target")]
#[path = "../tests/real/target.rs"]
mod target;

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, io};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use tilefeed_block_io::{QueueOptions, Request, Storage};
use tilefeed_spdk_io::{Spdk, probe};

use crate::target::{Medium, NQN, Target, allowed_cpus, program};

const PAGE: usize = 4096;
const PAGES: u64 = 1 << 16;
const ROUNDS: usize = 7;
/// The shortest run that the peer offers.
const RUN: Duration = Duration::from_secs(1);

fn main() -> io::Result<()> {
    let [client, .., server] = allowed_cpus()[..] else {
        return Err(io::Error::other("this needs two CPUs"));
    };
    let mut depths: Vec<usize> = env::args().filter_map(|it| it.parse().ok()).collect();
    if depths.is_empty() {
        depths = vec![1, 32, 128];
    }
    let medium = Medium::Memory {
        bytes: PAGES * PAGE as u64,
        sector_bytes: 4096,
        metadata_bytes: 0,
    };
    let target = Target::new(server, [medium]);
    let mut only = CpuSet::new();
    only.set(client)?;
    sched_setaffinity(Pid::from_raw(0), &only)?;

    println!("{}", probe().map_err(io::Error::other)?);
    println!("depth   tilefeed   spdk_nvme_perf   ratio (range)");
    for depth in depths {
        let mut rounds = [[0.0; ROUNDS]; 3];
        for round in 0..ROUNDS {
            let ours = queue_rate(&target.address(1), depth)?;
            let peer = peer_rate(target.port, client, depth)?;
            for (column, figure) in rounds.iter_mut().zip([ours, peer, ours / peer]) {
                column[round] = figure;
            }
        }
        rounds
            .iter_mut()
            .for_each(|column| column.sort_by(f64::total_cmp));
        let [ours, peer, ratio] = rounds.map(|column| column[ROUNDS / 2]);
        let [least, .., most] = rounds[2];
        println!("{depth:5} {ours:10.0} {peer:16.0} {ratio:7.2} ({least:.2} to {most:.2})");
    }
    Ok(())
}

/// Attaches afresh, as the peer does, and keeps `depth` reads in flight.
fn queue_rate(address: &Path, depth: usize) -> io::Result<f64> {
    let spdk = Spdk::default();
    let mut queue = spdk.queue(&[spdk.open(address)?], QueueOptions::new(depth, PAGE))?;
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let (mut finished, mut reads, start) = (Vec::with_capacity(depth), 0_u32, Instant::now());
    while start.elapsed() < RUN {
        while let Some(buffer) = queue.take_buffer() {
            let offset = random.random_range(0..PAGES) * PAGE as u64;
            queue.push(Request::read(0, offset, PAGE, buffer, 0))?;
        }
        queue.wait(&mut finished, None)?;
        for done in finished.drain(..) {
            assert_eq!(done.result?, PAGE);
            queue.return_buffer(done.buffer.expect("a read returns its buffer"));
            reads += 1;
        }
    }
    Ok(f64::from(reads) / start.elapsed().as_secs_f64())
}

fn peer_rate(port: u16, cpu: usize, depth: usize) -> io::Result<f64> {
    let (seconds, folder) = (RUN.as_secs(), tempfile::tempdir()?);
    let job = format!("--no-huge -s 512 -c [{cpu}] -w randread -o {PAGE} -q {depth} -t {seconds}");
    let place = format!("trtype:TCP adrfam:IPv4 traddr:127.0.0.1 trsvcid:{port} subnqn:{NQN}");
    let mut peer = program("spdk_nvme_perf");
    peer.args(job.split(' ')).args(["-r", &place]);
    let output = peer.env("RUNTIME_DIRECTORY", folder.path()).output()?;

    let report = String::from_utf8_lossy(&output.stdout);
    let total = report.lines().find(|line| line.starts_with("Total"));
    let rate = total.and_then(|line| line.split_whitespace().nth(2)?.parse().ok());
    rate.ok_or_else(|| io::Error::other(format!("spdk_nvme_perf gave no total: {output:?}")))
}
