//! Steps of a whole chip.

use tilefeed_core::{Action, Site, Trap, host::Team};
use tilefeed_sim::{
    Assembler, Call, Chip, Error, Fabric, FaultKind, Options, Place, Target, Transfer,
};

use crate::support::{FIRST, SECOND, assembler, words};

/// A chip with `source` on every tile, and the address of its `main`.
fn chip(source: &str) -> (Chip, u32) {
    let program = assembler(source).assemble().unwrap();
    let mut chip = Chip::new(Target::Bow);
    (0..1472).for_each(|tile| chip.tile_mut(tile).unwrap().load(&program).unwrap());
    (chip, program.symbol("main").unwrap())
}

fn transfer(from: (u32, u32), to: (u32, u32), bytes: u32) -> Transfer {
    let [from, to] = [from, to].map(|(tile, address)| Place::new(tile, address));
    Transfer { from, to, bytes }
}

#[test]
fn a_sum_over_every_tile_is_the_same_on_any_team() {
    let outcomes = [1, 3].map(|workers| {
        let mut team = Team::with_workers(workers).unwrap();
        let (mut chip, add) = chip(
            "main: setzi $m0, FIRST; ld32 $m1, $m0, 0; ld32 $m2, $m0, 1
            add $m1, $m1, $m2; st32 $m1, $m0, 0; br $lr",
        );
        let ids: Vec<_> = (0..1472).map(u32::to_le_bytes).collect();
        let parts = (0..)
            .zip(&ids)
            .map(|(tile, id)| (Place::new(tile, FIRST), &id[..]));
        let mut spent = chip.copy_from_host(parts).unwrap();
        let mut live = 1472_u32;
        while live > 1 {
            let kept = live.div_ceil(2);
            let fold = |tile| transfer((tile, FIRST), (tile - kept, FIRST + 4), 4);
            spent += chip
                .exchange(&Vec::from_iter((kept..live).map(fold)))
                .unwrap();
            let calls = Vec::from_iter((0..live - kept).map(|tile| (tile, Call::supervisor(add))));
            let run = chip.compute(&mut team, &calls, &Options::new()).unwrap();
            assert_eq!(run.instructions, 6 * calls.len() as u64);
            (spent, live) = (spent + run.cycles, kept);
        }
        let mut sum = [0; 4];
        spent += chip
            .copy_to_host([(Place::new(0, FIRST), &mut sum[..])])
            .unwrap();
        assert_eq!(u32::from_le_bytes(sum), 1471 * 1472 / 2);
        assert_eq!(chip.cycles().total(), spent);
        assert_eq!(chip.cycles().sync, 13 * chip.fabric().sync_cycles);
        chip.cycles()
    });
    assert_eq!(outcomes[0], outcomes[1]);
}

#[test]
fn tiles_run_at_the_same_time_and_traps_name_them() {
    let (mut chip, main) = chip("main: trap 1; br $lr");
    let (arrived, meeting) = (std::sync::Mutex::new(0), std::sync::Condvar::new());
    // Each tile waits in the hook for the other, which one thread taking them in turn could not do.
    let options = Options::new().trap_hook(move |trap: &Trap<'_>| {
        let Site::Tile { tile, .. } = trap.site else {
            return Action::Stop;
        };
        let mut sum = arrived.lock().unwrap();
        *sum += tile;
        meeting.notify_all();
        let patience = std::time::Duration::from_secs(30);
        let (sum, _) = meeting
            .wait_timeout_while(sum, patience, |sum| *sum != 1478)
            .unwrap();
        if *sum == 1478 {
            Action::Resume
        } else {
            Action::Stop
        }
    });
    let calls = [7, 1471].map(|tile| (tile, Call::supervisor(main)));
    chip.compute(&mut Team::with_workers(2).unwrap(), &calls, &options)
        .unwrap();
}

#[test]
fn a_step_lasts_as_long_as_its_slowest_tile_and_fails_as_its_lowest() {
    let (mut chip, main) = chip("main: brnzdec $m0, main; brz $m1, 1f; trap 0; 1: br $lr");
    let mut team = Team::with_workers(2).unwrap();
    let mut step = |calls: &[(u32, u32, u32)]| {
        let call = |&(tile, spins, traps): &_| {
            (
                tile,
                Call::supervisor(main).register(0, spins).register(1, traps),
            )
        };
        chip.compute(
            &mut team,
            &Vec::from_iter(calls.iter().map(call)),
            &Options::new(),
        )
    };
    let slowest = step(&[(9, 100, 0)]).unwrap().cycles;
    assert_eq!(
        step(&[(1, 5, 0), (2, 100, 0), (3, 50, 0)]).unwrap().cycles,
        slowest
    );
    let failed = step(&[(900, 0, 1), (4, 9999, 1), (2, 0, 0)]);
    assert!(matches!(failed, Err(Error::Fault(fault)) if fault.tile == 4));
    assert!(matches!(
        step(&[(1472, 0, 0)]),
        Err(Error::NoSuchTile { .. })
    ));
}

#[test]
fn untouched_memory_costs_nothing() {
    let (mut chip, main) = chip("main: setzi $m0, FIRST; ld32 $mzero, $m0, 0; br $lr");
    let resident = |chip: &Chip| {
        (0..1472)
            .map(|tile| chip.tile(tile).unwrap().resident_bytes())
            .sum::<usize>()
    };
    let calls = Vec::from_iter((0..1472).map(|tile| (tile, Call::supervisor(main))));
    chip.compute(&mut Team::with_workers(2).unwrap(), &calls, &Options::new())
        .unwrap();
    chip.copy_to_host([(Place::new(3, FIRST), &mut [0; 65536][..])])
        .unwrap();
    assert_eq!(resident(&chip), 0);
    chip.tile_mut(5).unwrap().write(SECOND, &[1]).unwrap();
    assert_eq!(resident(&chip), 4096);
}

#[test]
fn an_exchange_reads_before_it_writes_and_carries_what_is_unwritten() {
    let (mut chip, main) = chip("main: ld32 $m0, $m0, 0; br $lr");
    for tile in [0, 1] {
        chip.tile_mut(tile)
            .unwrap()
            .write(FIRST, &words(&[tile + 10]))
            .unwrap();
    }
    chip.exchange(&[
        transfer((0, FIRST), (1, FIRST), 8),
        transfer((1, FIRST), (0, FIRST), 8),
    ])
    .unwrap();
    for tile in [0, 1] {
        let tile_mut = chip.tile_mut(tile).unwrap();
        let read = |address| Call::supervisor(main).register(0, address);
        tile_mut.call(&read(FIRST), &Options::new()).unwrap();
        assert_eq!(tile_mut.registers()[0], 11 - tile);
        let beyond = tile_mut.call(&read(FIRST + 4), &Options::new());
        assert!(
            matches!(beyond, Err(Error::Fault(f)) if matches!(f.kind, FaultKind::Unwritten { .. }))
        );
    }
}

#[test]
fn a_refused_step_moves_nothing_and_costs_nothing() {
    let (mut chip, main) = chip("main: br $lr");
    let sound = transfer((0, FIRST), (1, FIRST), 8);
    let mut refusal = |bad| chip.exchange(&[sound, bad]).unwrap_err();
    assert!(matches!(
        refusal(transfer((2, FIRST), (1, FIRST + 4), 8)),
        Error::OverlappingTransfers { tile: 1, .. }
    ));
    assert!(matches!(
        refusal(transfer((2, FIRST), (1, main), 4)),
        Error::Reserved { .. }
    ));
    assert!(matches!(
        refusal(transfer((2, FIRST), (2, FIRST), u32::MAX)),
        Error::OutsideMemory { .. }
    ));
    assert!(matches!(
        refusal(transfer((1472, FIRST), (2, FIRST), 4)),
        Error::NoSuchTile { .. }
    ));
    let parts = [(Place::new(1, FIRST), &[1][..]), (Place::new(1, 0), &[1])];
    assert!(chip.copy_from_host(parts).is_err());
    assert_eq!(
        (
            chip.tile(1).unwrap().resident_bytes(),
            chip.cycles().total()
        ),
        (0, 0)
    );

    let other = Assembler::new(Target::C600).assemble().unwrap();
    assert!(matches!(
        chip.tile_mut(0).unwrap().load(&other),
        Err(Error::WrongArchitecture { .. })
    ));
    let bare = Chip::new(Target::Mk2)
        .tile_mut(3)
        .unwrap()
        .call(&Call::supervisor(main), &Options::new());
    assert!(matches!(bare, Err(Error::NoProgram { tile: 3 })));
}

#[test]
fn transfers_are_charged_by_their_busiest_port() {
    let fabric = Fabric::of(Target::C600);
    assert!(!fabric.calibrated);
    let cost = |pairs: &[(u32, u32, u32)]| {
        let each = |&(from, address, to): &_| transfer((from, address), (to, FIRST), 4000);
        fabric.exchange_cycles(&Vec::from_iter(pairs.iter().map(each))) - fabric.near_cycles
    };
    assert_eq!(cost(&[(0, FIRST, 1), (2, FIRST, 3)]), 1000);
    assert_eq!(cost(&[(0, FIRST, 1), (0, FIRST, 2)]), 1000);
    assert_eq!(cost(&[(0, FIRST, 1), (0, SECOND, 2)]), 2000);
    assert_eq!(cost(&[(1, FIRST, 0), (2, FIRST, 0)]), 2000);

    // 8.81 µs, and then one tile's 6 GB/s, or the link's 8 GB/s.
    assert_eq!(fabric.host_cycles([(0, 16_000)]), 13_215 + 4000);
    assert_eq!(fabric.host_cycles([(0, 8000), (1, 8000)]), 13_215 + 3000);
    assert_eq!(fabric.host_cycles([]), 0);
}
