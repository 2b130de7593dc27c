//! Keeps the table of simulated against published cycles in `docs/performance.md` true.

use tilefeed_sim::{Fabric, Place, Transfer};

use crate::support::{FIRST, PLAIN, Rig, SECOND, on_workers, small_numbers};
use crate::support::{Kind, on_one_worker};

pub(crate) enum Bound {
    Percent(f64),
    /// The table has only to show the difference.
    Shown,
}

pub(crate) struct Table {
    text: String,
    errors: Vec<String>,
}

impl Table {
    pub(crate) fn read() -> Self {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.md");
        Self {
            text: std::fs::read_to_string(path).unwrap(),
            errors: Vec::new(),
        }
    }

    /// Compares with the row that starts with `workload`, whose published figure is the reference.
    pub(crate) fn check(&mut self, workload: &str, simulated: u64, bound: Bound) {
        let start = format!("| {workload}");
        let row = self.text.lines().find(|line| line.starts_with(&start));
        let row = row.unwrap_or_else(|| panic!("no row for {workload}"));
        let cells: Vec<_> = row
            .split('|')
            .map(|cell| cell.trim().replace(',', ""))
            .collect();
        let percent = 100.0 * (simulated as f64 / cells[3].parse::<f64>().unwrap() - 1.0);
        let found = [simulated.to_string(), format!("{percent:+.1}%")];
        let is_within = !matches!(bound, Bound::Percent(most) if percent.abs() > most);
        if cells[4..6] != found || !is_within {
            self.errors.push(format!("{workload}: {found:?}"));
        }
    }

    #[track_caller]
    pub(crate) fn finish(self) {
        assert!(self.errors.is_empty(), "{}", self.errors.join("\n"));
    }
}

/// Copies `words` 64-bit words on six workers, and times it as the C600 measurements were timed:
/// before and after the call, the supervisor starts the workers so that one reads the cycle counter.
///
/// `copy` has its source in `$m3`, its destination in `$m2` and its count in `$m5`, after a set-up
/// of 15 slots. The programs are not the measured ones, but issue as many slots.
fn timed_copy(words: u32, copy: &str) -> u64 {
    let (each, spare) = (words / 6, words % 6);
    let mut rig = Rig::new(&format!(
        ".supervisor
        main:
            mov $m9, $lr
            setzi $m2, PLAIN; call $lr, stamp
            setzi $m2, SECOND; setzi $m3, FIRST; setzi $m4, {each}; setzi $m5, {spare}
            call $lr, copy
            setzi $m2, PLAIN + 4; call $lr, stamp
            br $m9
        stamp:
            setzi $m5, PLAIN + 8; st32 $m2, $m5, 0
            setzi $m0, stamper; runall $m0, $m5, 0; sync TEXCH_SYNCZONE_LOCAL
            br $lr
        copy:
            add $sp, $sp, -16
            .irp n, 2, 3, 4, 5
                st32 $m\\n, $sp, \\n - 2
            .endr
            setzi $m0, copier; runall $m0, $sp, 0; sync TEXCH_SYNCZONE_LOCAL
            add $sp, $sp, 16
            br $lr

        .worker
        stamper:
            get $m0, $WSR; and $m0, $m0, 7; brnz $m0, 1f
            get $m0, $COUNT_L; ld32 $m1, $mvertex_base, 0; st32 $m0, $m1, 0
        1:  exitz $mzero
        copier:
            get $m0, $WSR; and $m0, $m0, 7
            .irp n, 2, 3, 4, 5
                ld32 $m\\n, $mvertex_base, \\n - 2
            .endr
            min $m1, $m0, $m5; cmpult $m5, $m0, $m5; add $m5, $m5, $m4
            mul $m0, $m0, $m4; add $m0, $m0, $m1; shl $m0, $m0, 3
            add $m2, $m2, $m0; add $m3, $m3, $m0
            brz $m5, 9f
            {copy}
        9:  exitz $mzero"
    ));
    let data = Kind::Float.encode(&small_numbers(2 * words, 1));
    rig.write(FIRST, &data).main();
    assert_eq!(rig.read(SECOND, data.len()), data);
    let stamps = rig.words(PLAIN, 2);
    (stamps[1] - stamps[0]).into()
}

const SCALAR_COPY: &str = "
    1:  ld64 $a0:1, $m3, 0; add $m3, $m3, 8
        st64 $a0:1, $m2, 0; add $m2, $m2, 8
        add $m5, $m5, -1; brnz $m5, 1b";

/// The `nop`s bring the slowest worker to the 194 slots of the measured program.
const PACED_COPY: &str = "
        .allow_optimizations
        ld64step $a0:1, $mzero, $m3+=, 1
        tapack $m0:1, $m3, $mzero, $m2
        add $m5, $m5, -1
        nop; nop; nop
        rpt $m5, 0
        { ldst64pace $a0:1, $a0:1, $m0:1+=, $mzero, 0; fnop }
        st64pace $a0:1, $m0:1+=, $mzero, 0";

#[test]
fn the_c600_measurements() {
    let mut table = Table::read();
    let within = || Bound::Percent(5.0);
    table.check(
        "Copy 8 KiB, 6 slots",
        timed_copy(1024, SCALAR_COPY),
        within(),
    );
    table.check(
        "Copy 8 KiB with `rpt`",
        timed_copy(1024, PACED_COPY),
        within(),
    );
    table.check("Fixed cost", timed_copy(6, PACED_COPY), Bound::Shown);

    let mut bare = Rig::new("main: setzi $m0, 1f; runall $m0, $mzero, 0; br $lr; 1: exitz $mzero");
    table.check("Supervisor `setzi`", bare.main().cycles, Bound::Shown);
    table.finish();
}

#[test]
fn the_mk1_measurements() {
    let mut table = Table::read();
    let chase = |loads| {
        let chain = format!("setzi $m1, FIRST\n.rept {loads}; ld32 $m1, $m1, 0; .endr");
        let mut rig = Rig::new(&on_one_worker(&chain));
        rig.write(FIRST, &FIRST.to_le_bytes()).main().cycles
    };
    table.check(
        "Latency of a load",
        chase(11) - chase(10),
        Bound::Percent(0.0),
    );
    let mut stream = Rig::new(&on_workers(
        "mul $m0, $m0, 10240; setzi $m1, FIRST; nop; rpt 640, 0
        { ld128step $a0:3, $m1, $m0+=, 1; fnop }",
    ));
    let cycles = stream.write(FIRST, &[0; 61440]).main().cycles;
    table.check("Stream 60 KiB", cycles, Bound::Shown);

    let fabric = Fabric::MK1;
    let word = |from: u32, to: u32| Transfer {
        from: Place::new(from, FIRST),
        to: Place::new(to, SECOND + 4 * from),
        bytes: 4,
    };
    let bare = |transfers: Vec<_>| fabric.exchange_cycles(&transfers);
    let synced = |transfers| fabric.sync_cycles + bare(transfers);
    let broadcast = |tiles| synced((1..tiles).map(|to| word(0, to)).collect());
    let all_to_all = |tiles| {
        let pairs = (0..tiles).flat_map(|from| (0..tiles).map(move |to| (from, to)));
        let distinct = |(from, to)| Transfer {
            from: Place::new(from, FIRST + 4 * to),
            ..word(from, to)
        };
        synced(
            pairs
                .filter(|(from, to)| from != to)
                .map(distinct)
                .collect(),
        )
    };
    for (workload, cycles) in [
        ("Copy one word within", bare(vec![word(0, 0)])),
        ("One word to the nearest", bare(vec![word(0, 1)])),
        ("One word to the farthest", bare(vec![word(0, 1215)])),
        ("One word at the mean", synced(vec![word(0, 405)])),
        ("Broadcast one word to 16", broadcast(16)),
        ("Broadcast one word to 1,216", broadcast(1216)),
        (
            "Gather one word",
            synced((0..1216).map(|from| word(from, 0)).collect()),
        ),
        ("All-to-all, 2 ", all_to_all(2)),
        ("All-to-all, 608", all_to_all(608)),
        (
            "Smallest transfer from the host",
            fabric.host_cycles([(0, 4)]),
        ),
    ] {
        table.check(workload, cycles, Bound::Shown);
    }
    table.finish();
}
