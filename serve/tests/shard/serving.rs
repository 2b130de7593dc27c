//! Lookups and searches through ranks, against one store of the whole table.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use tilefeed_compute::{Codec, Cpu, Matrix, Metric, Mode};
use tilefeed_remote::{Builder, Group, Progress, Runtime};
use tilefeed_serve::shard::{Request, Shard, ShardMap, ShardedTable};
use tilefeed_serve::{Error, Scan};
use tilefeed_store::{Keys, Lookup, Packer, Source, Store, StoreOptions, Table};

use crate::mpirun::on_real_ranks;
use crate::{Fixture, WIDTH, pack, scattered};

const ROWS: u32 = 500;

fn on_threads(ranks: usize, rank: impl Fn(&mut Group) + Sync) {
    thread::scope(|scope| {
        for mut group in Group::in_process(ranks) {
            let rank = &rank;
            scope.spawn(move || rank(&mut group));
        }
    });
}

fn start(group: &mut Group, shard: &Shard) -> Runtime {
    let builder = Builder::new().progress(Progress::Pool(2));
    shard.register(builder).start(group).unwrap()
}

fn serving(group: &mut Group, map: &Path, ask: impl FnOnce(&ShardedTable)) {
    let shard = Shard::open(map, group.rank(), &StoreOptions::new()).unwrap();
    let runtime = start(group, &shard);
    ask(&ShardedTable::join(&shard, &runtime).unwrap());
    runtime.shutdown_timeout(Duration::from_secs(60)).unwrap();
}

/// Packs `whole.tf` and the shards of `t.tf`.
fn both_ways(codec: Codec, shards: usize) -> Fixture {
    let fixture = Fixture::new(ROWS);
    let source = fixture.source.quantised(codec).unwrap();
    let whole = Packer::new().table(&source, None);
    whole.write(fixture.path("whole.tf"), |_, _| {}).unwrap();
    let owners = scattered(ROWS, shards.try_into().unwrap());
    pack(&source, &owners, &fixture.path("t.tf")).unwrap();
    fixture
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

fn agrees_with_one_store(sharded: &ShardedTable, whole: &Table, cases: u32) {
    let id = prop_oneof![0..i64::from(ROWS), 0..3_i64, Just(i64::from(ROWS) - 1)];
    let bags = vec(vec((id, -2.0..2.0_f32), 0..12), 0..6);
    let mode =
        proptest::sample::select(&[None, Some(Mode::Sum), Some(Mode::Mean), Some(Mode::Max)][..]);
    let requests = (bags, mode, any::<bool>(), proptest::option::of(-1..2_i64));
    let config = Config {
        failure_persistence: None,
        ..Config::with_cases(cases)
    };
    let random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let mut runner = TestRunner::new_with_rng(config, random);
    let outcome = runner.run(&requests, |(bags, mode, weighted, padding)| {
        let (ids, weights): (Vec<_>, Vec<_>) = bags.concat().into_iter().unzip();
        let starts = (0..=bags.len()).map(|bag| i64::try_from(bags[..bag].concat().len()));
        let offsets = Vec::from_iter(starts.map(Result::unwrap));
        let (mut request, mut lookup) = match mode {
            Some(mode) => (
                Request::pool(&ids, &offsets, mode),
                Lookup::pool(whole, &ids, &offsets, mode),
            ),
            None => (Request::gather(&ids), Lookup::gather(whole, &ids)),
        };
        if weighted && mode == Some(Mode::Sum) {
            (request, lookup) = (request.weights(&weights), lookup.weights(&weights));
        }
        if offsets.len() % 2 == 0 && mode.is_some() {
            // One more bag, which is empty.
            (request, lookup) = (request.without_last_offset(), lookup.without_last_offset());
        }
        if let Some(id) = padding {
            (request, lookup) = (request.padding_id(id), lookup.padding_id(id));
        }

        let [mut expected, mut exact, mut partial] =
            [(); 3].map(|()| vec![7.0; lookup.output_len()]);
        whole.reader()?.lookup(&lookup, &mut expected)?;
        let pending = sharded.submit(&request)?;
        sharded.lookup(&request.pool_on_owners(true), &mut partial)?;
        pending.wait(&mut exact)?;
        prop_assert_eq!(bits(&exact), bits(&expected));
        // Twelve terms of up to 110 each, and a few roundings of their sum.
        let tolerance = if matches!(mode, None | Some(Mode::Max)) {
            0.0
        } else {
            1e-3
        };
        prop_assert!(
            partial
                .iter()
                .zip(expected)
                .all(|(a, b)| (a - b).abs() <= tolerance)
        );
        Ok(())
    });
    outcome.unwrap();

    let values = Vec::from_iter((0..3 * WIDTH).map(|n| (n as f32).cos()));
    let queries = Matrix::new(&values, WIDTH).unwrap();
    for (metric, k) in [(Metric::L2, 7), (Metric::Cosine, 1), (Metric::Dot, 600)] {
        let expected = Scan::new(whole, queries, metric, k)
            .unwrap()
            .run(&Cpu::on_caller());
        let found = sharded.search(queries, metric, k, None).unwrap();
        assert_eq!(found, expected.unwrap().neighbours);
    }
}

#[test]
fn every_rank_gets_the_bits_of_one_store() {
    for (codec, ranks) in [("f32", 4), ("f32", 1), ("bf16", 3), ("q8_0", 2)] {
        let fixture = both_ways(codec.parse().unwrap(), ranks);
        let whole = Table::open(fixture.path("whole.tf")).unwrap();
        on_threads(ranks, |group| {
            serving(group, &fixture.path("t.tf"), |it| {
                agrees_with_one_store(it, &whole, 48)
            });
        });
    }
}

#[test]
#[ignore = "needs mpirun"]
fn real_ranks_get_the_bits_of_one_store() {
    on_real_ranks(&[4], || {
        let mut group = Group::world().unwrap();
        let fixture = (group.rank() == 0).then(|| both_ways(Codec::F32, 4));
        let runtime = Builder::new().start(&mut group).unwrap();
        let folder = fixture.as_ref().map(|it| it.path(""));
        let folder = runtime
            .all_gather(&folder, None)
            .unwrap()
            .remove(0)
            .unwrap();
        runtime.shutdown().unwrap();

        let whole = Table::open(folder.join("whole.tf")).unwrap();
        serving(&mut group, &folder.join("t.tf"), |it| {
            agrees_with_one_store(it, &whole, 24)
        });
        group.finish().unwrap();
    });
}

#[test]
fn a_request_goes_only_to_the_ranks_that_hold_its_rows() {
    let fixture = both_ways(Codec::F32, 4);
    on_threads(4, |group| {
        serving(group, &fixture.path("t.tf"), |table| {
            // Rows 0 and 4 are on shard 0, and row 1 is on shard 1.
            for (ids, ranks) in [([0, 4, 0], 1), ([0, 1, 4], 2), ([2, 2, 2], 0)] {
                for on_owners in [false, true] {
                    let request = Request::pool(&ids, &[0, 3], Mode::Sum).padding_id(2);
                    let pending = table.submit(&request.pool_on_owners(on_owners));
                    assert_eq!(pending.unwrap().ranks(), ranks);
                }
            }
        });
    });
}

#[test]
fn bad_requests_are_named_and_touch_nothing() {
    let fixture = both_ways(Codec::F32, 2);
    on_threads(2, |group| {
        serving(group, &fixture.path("t.tf"), |table| {
            let sum = |ids: &'static [i64], offsets: &'static [i64]| {
                Request::pool(ids, offsets, Mode::Sum)
            };
            let cases = [
                (Request::gather(&[-1]), "id -1 at position 0 is outside"),
                (sum(&[0, 500], &[0, 2]), "id 500 at position 1 is outside"),
                (
                    Request::gather(&[1_i64 << 32]),
                    "id 4294967296 at position 0",
                ),
                (sum(&[0, 1, 2], &[0, 2]), "offsets[1] is 2, but the last"),
                (sum(&[0, 1], &[0, 2, 0]), "offsets[2] is 0, below the 2"),
                (sum(&[0, 1], &[1, 2]), "offsets[0] is 1, but the first"),
                (sum(&[0], &[0, 1]).weights(&[]), "there are 0 weights for 1"),
                (Request::gather(&[0]).weights(&[1.0]), "only a sum takes"),
                (
                    Request::gather(&[0]).padding_id(-501),
                    "padding id -501 is outside table \"items\"",
                ),
                (
                    Request::gather(&[0, 1]),
                    "the output buffer holds 32 values",
                ),
            ];
            let mut output = [7.0; WIDTH];
            for (request, cause) in cases {
                let refusal = table.lookup(&request, &mut output).unwrap_err();
                assert!(refusal.to_string().starts_with(cause), "{refusal}");
                assert_eq!(output, [7.0; WIDTH]);
            }
            let narrow = table.search(Matrix::new(&[1.0], 1).unwrap(), Metric::L2, 1, None);
            assert!(matches!(narrow, Err(Error::Device(_))));
            table.lookup(&Request::gather(&[499]), &mut output).unwrap();
        });
    });
}

#[test]
fn a_shard_that_was_packed_with_keys_is_refused() {
    let (fixture, keys) = (Fixture::new(2), Keys::new(&[1_u64 << 40]).unwrap());
    ShardMap::pack(&fixture.source, &[0, 1], fixture.path("t.tf"), |part| {
        let packer = Packer::new().keyed_table(part.source(), None, &keys);
        packer.write(part.path(), |_, _| {}).map(drop)
    })
    .unwrap();
    let refusal = Shard::open(fixture.path("t.tf"), 0, &StoreOptions::new()).unwrap_err();
    assert!(refusal.to_string().contains("has keys"), "{refusal}");
}

#[test]
fn a_mixed_up_set_is_refused() {
    let fixture = Fixture::new(60);
    let packing = |name| pack(&fixture.source, &scattered(60, 2), &fixture.path(name)).unwrap();
    let maps = [packing("a.tf"), packing("b.tf")];
    let shard =
        |map: &ShardMap, number, from: &Path| Shard::new(map, number, &Store::open(from).unwrap());
    for stranger in [maps[0].shard_path(1), maps[1].shard_path(0)] {
        let refusal = shard(&maps[0], 0, &stranger).unwrap_err();
        assert!(
            refusal.to_string().contains("the map wants \"shard 0 of 2"),
            "{refusal}"
        );
    }
    let beyond = Shard::open(fixture.path("a.tf"), 2, &StoreOptions::new()).unwrap_err();
    assert!(
        beyond
            .to_string()
            .ends_with("has 2 shards, and none for rank 2")
    );

    // Only rank 1 joins with a shard that it did not register: of the same table, and of another.
    let renamed = Source::open(fixture.path("items.npy"), None).unwrap();
    let renamed = renamed.named("users");
    let other = pack(&renamed, &scattered(60, 2), &fixture.path("c.tf")).unwrap();
    for unregistered in [&maps[1], &other] {
        on_threads(2, |group| {
            let rank = group.rank();
            let open = |map: &ShardMap| shard(map, rank, &map.shard_path(rank)).unwrap();
            let runtime = start(group, &open(&maps[0]));
            let joined = ShardedTable::join(&open([&maps[0], unregistered][rank]), &runtime);
            runtime.shutdown().unwrap();
            assert!(matches!(joined, Err(Error::Store(_))), "{joined:?}");
        });
    }

    // By rank, the set and the shard that it holds.
    let jobs: [(&[(usize, usize)], _); 3] = [
        (&[(0, 0), (1, 1)], "holds (\"shard"),
        (&[(0, 1), (0, 0)], "rank 0 holds (\"shard 1 of 2"),
        (&[(0, 0)], "it has 2 shards for 1 ranks"),
    ];
    for (holdings, cause) in jobs {
        on_threads(holdings.len(), |group| {
            let (set, number) = holdings[group.rank()];
            let shard = shard(&maps[set], number, &maps[set].shard_path(number)).unwrap();
            let runtime = start(group, &shard);
            let refusal = ShardedTable::join(&shard, &runtime).unwrap_err();
            assert!(refusal.to_string().contains(cause), "{refusal}");
            runtime.shutdown().unwrap();
        });
    }
}

#[test]
fn damage_on_one_rank_is_an_error_that_names_it() {
    let fixture = both_ways(Codec::F32, 2);
    let damaged = ShardMap::read(fixture.path("t.tf")).unwrap().shard_path(1);
    let mut bytes = fs::read(&damaged).unwrap();
    let npy = fs::read(fixture.path("items.npy")).unwrap();
    let row_1 = &npy[npy.len() - (ROWS as usize - 1) * WIDTH * 4..][..WIDTH * 4];
    let at = bytes.windows(row_1.len()).position(|it| it == row_1);
    bytes[at.unwrap()] ^= 1;
    fs::write(&damaged, bytes).unwrap();

    on_threads(2, |group| {
        serving(group, &fixture.path("t.tf"), |table| {
            let mut output = [7.0; 2 * WIDTH];
            let error = table.lookup(&Request::gather(&[0, 1]), &mut output);
            let error = error.unwrap_err().to_string();
            assert!(
                error.contains("on rank 1") && error.contains("checksum"),
                "{error}"
            );
            assert_eq!(output, [7.0; 2 * WIDTH]);
            table
                .lookup(&Request::gather(&[0, 2]), &mut output)
                .unwrap();
        });
    });
}

#[test]
fn a_lookup_on_a_rank_that_is_gone_times_out() {
    let fixture = both_ways(Codec::F32, 2);
    let gone = std::sync::Barrier::new(2);
    on_threads(2, |group| {
        let shard = Shard::open(fixture.path("t.tf"), group.rank(), &StoreOptions::new()).unwrap();
        let runtime = start(group, &shard);
        let table = ShardedTable::join(&shard, &runtime).unwrap();
        gone.wait();
        let runtime = (group.rank() == 0).then_some(runtime);
        gone.wait();
        if runtime.is_some() {
            let request = Request::gather(&[1]).timeout(Duration::from_millis(20));
            let error = table.lookup(&request, &mut [0.0; WIDTH]).unwrap_err();
            assert!(matches!(
                error,
                Error::Remote(tilefeed_remote::Error::TimedOut)
            ));
            table
                .lookup(&Request::gather(&[0]), &mut [0.0; WIDTH])
                .unwrap();
        }
    });
}
