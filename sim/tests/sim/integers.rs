//! The main pipeline, against values worked out from each instruction's definition.

use proptest::prelude::*;
use tilefeed_sim::{Call, Checks, Options};

use crate::support::{FIRST, PLAIN, Rig, SECOND, on_one_worker, seeded, words};

/// What `code` leaves in `$m0`, given `$m1` and `$m2`.
#[track_caller]
fn evaluate(code: &str, x: u32, y: u32) -> u32 {
    let mut rig = Rig::new(&format!("main: {code}\nbr $lr"));
    let entry = rig.program.symbol("main").unwrap();
    rig.write(FIRST, &[0x80, 0x81, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]);
    rig.call(&Call::supervisor(entry).register(1, x).register(2, y));
    rig.tile.registers()[0]
}

#[test]
fn arithmetic() {
    let minus = |n: u32| n.wrapping_neg();
    for (code, x, y, expected) in [
        ("add $m0, $m1, $m2", u32::MAX, 3, 2),
        ("add $m0, $m1, 65535", 1, 0, 65536),
        ("add $m0, $m1, -32768", 0, 0, minus(32768)),
        ("sub $m0, $m1, $m2", 3, 5, minus(2)),
        ("sub $m0, 10, $m1", 3, 0, 7),
        ("sub $m0, $m1, 10", 3, 0, minus(7)),
        ("mul $m0, $m1, -3", 0x4000_0001, 0, 0x3fff_fffd),
        ("min $m0, $m1, $m2", minus(1), 1, minus(1)),
        ("max $m0, $m1, 1", minus(1), 0, 1),
        ("abs $m0, $m1", minus(9), 0, 9),
        ("cmpeq $m0, $m1, -1", u32::MAX, 0, 1),
        ("cmpne $m0, $m1, $m2", 4, 4, 0),
        ("cmpslt $m0, $m1, $m2", minus(1), 0, 1),
        ("cmpult $m0, $m1, $m2", minus(1), 0, 0),
        ("shl $m0, $m1, 31", 3, 0, 1 << 31),
        ("shr $m0, $m1, $m2", 1 << 31, 4, 0x0800_0000),
        ("shrs $m0, $m1, $m2", 1 << 31, 4, 0xf800_0000),
        ("clz $m0, $m1", 0xffff, 0, 16),
        ("cms $m0, $m1", 0xffff_0000, 0, 15),
        ("cms $m0, $m1", 0, 0, 31),
        ("popc $m0, $m1", 0xf0f1, 0, 9),
        ("movnz $m0, $m1, $m2", 2, 9, 9),
        ("setzi $m0, 4; movnz $m0, $m1, $m2", 0, 9, 4),
        ("ldconst $m0, 0xdeadbeef", 0, 0, 0xdead_beef),
        ("ldconst $m0, -2", 0, 0, minus(2)),
        ("add $mzero, $m1, 1; mov $m0, $mzero", 5, 0, 0),
    ] {
        assert_eq!(evaluate(code, x, y), expected, "{code}");
    }
}

#[test]
fn logic_and_permutations() {
    for (mnemonic, expected) in [
        ("and", 0x3322_1100),
        ("andc", 0),
        ("or", 0x7766_5544),
        ("xor", 0x4444_4444),
        ("xnor", 0xbbbb_bbbb),
        ("roll16", 0x5544_3322),
        ("roll8l", 0x6655_4433),
        ("roll8r", 0x4433_2211),
        ("sort4x16lo", 0x5544_1100),
        ("sort4x16hi", 0x7766_3322),
        ("sort8x8lo", 0x6644_2200),
        ("sort8x8hi", 0x7755_3311),
        ("shuf8x8lo", 0x5511_4400),
        ("shuf8x8hi", 0x7733_6622),
    ] {
        let code = format!("{mnemonic} $m0, $m1, $m2");
        assert_eq!(
            evaluate(&code, 0x3322_1100, 0x7766_5544),
            expected,
            "{code}"
        );
    }
    for (code, expected) in [
        ("swap16 $m0, $m1", 0x1100_3322),
        ("swap8 $m0, $m1", 0x2233_0011),
        ("sort8 $m0, $m1", 0x3311_2200),
        ("bitrev8 $m0, $m1", 0xcc44_8800),
        ("or $m0, $m1, 0xfff00000", 0xfff2_1100),
    ] {
        assert_eq!(evaluate(code, 0x3322_1100, 0), expected, "{code}");
    }
}

#[test]
fn branches() {
    for (mnemonic, taken) in [
        ("brz", [0, 1, 0]),
        ("brnz", [1, 0, 1]),
        ("brneg", [1, 0, 0]),
        ("brpos", [0, 1, 1]),
    ] {
        let code = format!("setzi $m0, 1; {mnemonic} $m1, 1f; zero $m0; 1:");
        assert_eq!(
            [u32::MAX, 0, 1].map(|x| evaluate(&code, x, 0)),
            taken,
            "{mnemonic}"
        );
    }
    assert_eq!(
        evaluate(
            "1: add $m0, $m0, 1; brnzdec $m1, 1b; add $m0, $m0, $m1",
            4,
            0
        ),
        5
    );
    assert_eq!(
        evaluate(
            "call $m3, 1f; add $m0, $m0, 1; br $lr; 1: setzi $m0, 8; br $m3",
            0,
            0
        ),
        9
    );
}

#[test]
fn addressing() {
    for (code, y, expected) in [
        ("ldz8 $m0, $m1, 1", 0, 0x81),
        ("lds8 $m0, $m1, 1", 0, 0xffff_ff81),
        ("ldz16 $m0, $m1, 0", 0, 0x8180),
        ("lds16 $m0, $m1, 0", 0, 0xffff_8180),
        ("ldz16 $m0, $m1, $m2, 1", 4, 0x0706),
        ("ld32 $m0, $m1, $m2", 2, 0x0b0a_0908),
        ("ldz16step $m0, $m1, $m2+=, -2", 6, 0x0706),
        ("ldz16step $m3, $m1, $m2+=, -2; mov $m0, $m2", 6, 2),
        ("ld32step $m0, $m1, $mzero+=, 1; mov $m0, $mzero", 0, 0),
        ("stm32step $m2, $m1+=, $m2; mov $m0, $m1", 3, FIRST + 12),
        ("st32step $m1, $m1, $m2+=, 1; ld32 $m0, $m1, 1", 4, FIRST),
    ] {
        assert_eq!(evaluate(code, FIRST, y), expected, "{code}");
    }
}

#[test]
fn packed_addresses_take_their_own_strides() {
    let mut rig = Rig::new(&on_one_worker(
        "setzi $m1, FIRST + 32; setzi $m2, PLAIN; setzi $m3, SECOND
        tapack $m4:5, $m1, $m2, $m3
        ldconst $m6, (-2 & 0x3ff) | 3 << 10 | 2 << 20
        ld2x64pace $a0:1, $a2:3, $m4:5+=, $m6, 0b1001
        ld2xst64pace $a4:7, $a0:1, $m4:5+=, $m6, 0b110001
        ldst64pace $a0:1, $a4:5, $m4:5+=, $m6, 0b0000
        st64pace $a6:7, $m4:5+=, $mzero, 0
        st64pace $a0:1, $m4:5+=, $mzero, 0",
    ));
    let from = |first: u32| words(&Vec::from_iter(first..first + 10));
    rig.write(FIRST, &from(10)).write(PLAIN, &from(20)).main();
    assert_eq!(
        rig.words(SECOND, 10),
        [18, 19, 0, 0, 14, 15, 26, 27, 10, 11]
    );
}

#[test]
fn deltas_lead_through_a_sparse_array() {
    let mut rig = Rig::new(&on_one_worker(
        "setzi $m1, PLAIN; setzi $m2, FIRST; setzi $m3, 8; setzi $m4, SECOND
        ldd16a32 $a0, $m1++, $m2, $m3@
        ldd16b16 $a1, $m1++, $m2, $m3@
        ldd16a64 $a2:3, $m1++, $m2, $m3@
        st64 $a0:1, $m4, 0; st64 $a2:3, $m4, 1; st32 $m3, $m4, 4",
    ));
    rig.write(PLAIN, &[12, 0, 0, 0, 99, 0]);
    rig.write(FIRST, &words(&[1, 2, 3, 4])).main();
    assert_eq!(rig.words(SECOND, 5), [3, 0x4_0004, 1, 2, 99]);
}

#[test]
fn runall_spaces_the_vertex_bases_and_the_stacks() {
    let mut rig = Rig::new(
        "main: setzi $m0, work; setzi $m1, FIRST; runall $m0, $m1, 2; br $lr
        work: get $m0, $VERTEX_BASE; st32 $m0, $mvertex_base, 0
        st32 $mworker_base, $mvertex_base, 1; exitz $mzero",
    );
    rig.main();
    let found = rig.words(FIRST, 12);
    for (pair, id) in found.chunks(2).zip(0..) {
        assert_eq!(pair, [FIRST + 8 * id, found[1] - id * (1024 + 512)]);
    }
}

proptest! {
    #![proptest_config(seeded(48))]

    /// Also that the loop without checkers and the loop with them are one machine.
    #[test]
    fn a_repeated_copy_moves_just_its_words(data in prop::collection::vec(any::<u32>(), 0..1500)) {
        let source = on_one_worker(&format!(
            "setzi $m1, FIRST + 4088; setzi $m2, SECOND; setzi $m3, {}; rpt $m3, 1
            {{ ld32step $a0, $mzero, $m1+=, 1; fnop }}
            {{ st32step $a0, $mzero, $m2+=, 1; fnop }}",
            data.len()
        ));
        let runs = [Checks::ALL, Checks::NONE].map(|checks| {
            let mut rig = Rig::new(&source);
            rig.options = Options::new().checks(checks);
            let run = rig.write(FIRST + 4088, &words(&data)).main();
            (run, rig.words(SECOND, data.len() + 1))
        });
        prop_assert_eq!(&runs[0], &runs[1]);
        prop_assert_eq!(&runs[0].1, &[&data[..], &[0]].concat());
    }
}
