//! The aux pipeline, against values worked out from each instruction's definition.

use crate::support::Kind::{Float, Half};
use crate::support::{FIRST, Kind, PLAIN, Rig, SECOND, on_one_worker, small_numbers, words};

/// The bytes that `code` leaves in `$a4:7`, given those of `$a0:3`.
#[track_caller]
fn evaluate(code: &str, input: &[u8]) -> Vec<u8> {
    let mut rig = Rig::new(&on_one_worker(&format!(
        "setzi $m1, FIRST; ld128 $a0:3, $m1, 0
        {code}
        st64 $a4:5, $m1, 0; st64 $a6:7, $m1, 1"
    )));
    rig.write(FIRST, &[0; 16]).write(FIRST, input).main();
    rig.read(FIRST, 16)
}

#[track_caller]
fn check(from: Kind, input: &[f32], to: Kind, cases: &[(&str, &[f32])]) {
    for (code, expected) in cases {
        let output = to.decode(&evaluate(code, &from.encode(input)));
        assert_eq!(&output[..expected.len()], *expected, "{code}");
    }
}

#[test]
fn single_precision() {
    let cases: &[(_, &[_])] = &[
        ("f32add $a4, $a0, $a1", &[1.5]),
        ("mov $a4:5, $a2:3; zero $a6:7", &[-1.0, 3.0, 0.0, 0.0]),
        ("f32div $a4, $a1, $a0", &[-0.625]),
        ("f32v2sub $a4:5, $a0:1, $a2:3", &[5.0, -5.5]),
        ("f32v2mul $a4:5, $a1:B, $a2:3", &[2.5, -7.5]),
        ("f32v2min $a4:5, $a0:1, $a2:3", &[-1.0, -2.5]),
        ("f32v2max $a4:5, $a0:1, $a2:3", &[4.0, 3.0]),
        ("f32v2absadd $a4:5, $a0:1, $a2:3", &[5.0, 5.5]),
        ("f32absmax $a4, $a1, $a2", &[2.5]),
        ("f32v2clamp $a4:5, $a0:1, $a2:3", &[3.0, -1.0]),
        (
            "f32sqrt $a4, $a0; f32oox $a5, $a0; f32oorx $a6, $a0",
            &[2.0, 0.25, 0.5],
        ),
        (
            "f32log2 $a4, $a0; f32exp2 $a5, $a3; f32sigm $a6, $azero",
            &[2.0, 8.0, 0.5],
        ),
        ("f32exp $a4, $azero; f32ln $a5, $a4", &[1.0, 0.0]),
        (
            "f32int $a4, $a1, 0; f32int $a5, $a1, 1; f32int $a6, $a1, 2",
            &[-2.0, -2.0, -3.0],
        ),
        (
            "f32int $a4, $a1, TFPU_ROUND_ZERO; f32int $a5, $a1, TFPU_ROUND_AWAY",
            &[-2.0, -3.0],
        ),
        ("f32toi32 $a4, $a1; f32fromi32 $a4, $a4", &[-2.0]),
        ("f32toui32 $a4, $a1; f32fromui32 $a4, $a4", &[0.0]),
        (
            "roll32 $a4:5, $a0:1, $a2:3; sort4x32hi $a6:7, $a0:1, $a2:3",
            &[-2.5, -1.0, -2.5, 3.0],
        ),
        (
            "andc $a4, $a1, 0x80000000; sort4x32lo $a6:7, $a0:1, $a2:3",
            &[2.5, 0.0, 4.0, -1.0],
        ),
        (
            "f32v2cmpgt $a4:5, $a0:1, $a2:3; and64 $a4:5, $a4:5, $a2:3",
            &[-1.0, 0.0],
        ),
    ];
    check(Float, &[4.0, -2.5, -1.0, 3.0], Float, cases);
}

#[test]
fn half_precision() {
    let input = [1.0, -2.0, 3.0, 0.5, -1.0, 2.0, 8.0, 0.5];
    let cases: &[(_, &[_])] = &[
        ("f16v4add $a4:5, $a0:1, $a2:3", &[0.0, 0.0, 11.0, 1.0]),
        ("f16v4mul $a4:5, $a1:BL, $a2:3", &[-3.0, 6.0, 24.0, 1.5]),
        ("f16v4sub $a4:5, $a0:BU, $a2:3", &[-1.0, -4.0, -10.0, -2.5]),
        ("f16v2max $a4, $a0, $a2", &[1.0, 2.0, 0.0, 0.0]),
        ("f16v4clamp $a4:5, $a0:1, $a2", &[1.0, -1.0, 2.0, 0.5]),
        ("f16v4maxc $a4, $a0:1; f16v2maxc $a5, $a2", &[1.0, 3.0, 2.0]),
        (
            "f16v4cmple $a4:5, $a0:1, $a2:3; and64 $a4:5, $a4:5, $a2:3",
            &[0.0, 2.0, 8.0, 0.5],
        ),
        ("f16v2log2 $a4, $a3", &[3.0, -1.0]),
        ("setzi $a4, -1.5h", &[-1.5, 0.0]),
    ];
    check(Half, &input, Half, cases);
    let widening: &[(_, &[_])] = &[
        (
            "f16v2tof32 $a4:5, $a1; f16tof32 $a6, $a2",
            &[3.0, 0.5, -1.0],
        ),
        (
            "f16v4sum $a4:5, $a0:1; f16v2sum $a6, $a3",
            &[-1.0, 3.5, 8.5],
        ),
    ];
    check(Half, &input, Float, widening);
    let narrowing: &[(_, &[_])] = &[
        (
            "f32v4tof16 $a4:5, $a0:3",
            &[2048.0, 2052.0, 65504.0, -65504.0],
        ),
        (
            "f32tof16 $a4, $a1; f32v2tof16 $a5, $a0:1",
            &[2052.0, 2052.0, 2048.0, 2052.0],
        ),
    ];
    check(Float, &[2049.0, 2051.0, 1e6, -1e6], Half, narrowing);
}

#[test]
fn edges_of_the_formats() {
    let tiny = f32::MIN_POSITIVE;
    let flushed: &[(_, &[_])] = &[("f32mul $a4, $a0, $a1; f32add $a5, $a2, $a0", &[0.0, tiny])];
    check(Float, &[tiny, 0.5, tiny / 2.0], Float, flushed);
    check(
        Float,
        &[f32::NAN, 2.0],
        Float,
        &[("f32max $a4, $a0, $a1; f32min $a5, $a1, $a0", &[2.0; 2])],
    );

    let code = "ldconst $a4, 1 << CSR_W_FP_CTL__NANOO__SHIFT; uput $FP_CTL, $a4; f32tof16 $a4, $a0";
    assert!(Half.decode(&evaluate(code, &Float.encode(&[1e6])))[0].is_nan());

    let code =
        ".irp n, 0, 1, 2, 3\nf32class $a\\n, $a\\n\n.endr; mov $a4:5, $a0:1; mov $a6:7, $a2:3";
    let classes = evaluate(
        code,
        &Float.encode(&[f32::NAN, f32::NEG_INFINITY, -0.0, 1.0]),
    );
    assert_eq!(classes, words(&[2, 3, 6, 9]));
}

#[test]
fn both_halves_of_a_bundle_read_the_old_registers() {
    let cases: &[(_, &[_])] = &[
        (
            "{ ld32 $a0, $m1, 1; f32add $a4, $a0, $a0 }; mov $a5, $a0",
            &[2.0, 5.0],
        ),
        (
            "{ st32 $a0, $m1, 3; f32add $a0, $a1, $a1 }; ld32 $a4, $m1, 3",
            &[1.0],
        ),
    ];
    check(Float, &[1.0, 5.0], Float, cases);
}

#[test]
fn accumulators() {
    const READ: &str = "f32v2gina $a4:5, $azeros, 0; f32v2gina $a6:7, $azeros, 0";
    let input = [1.0, -2.0, 3.0, 4.0, 5.0, 6.0, -7.0, 8.0];
    for (kind, code, expected) in [
        (
            Float,
            "f32v4acc $a0:3; f32v4absacc $a0:3",
            [2.0, 0.0, 6.0, 8.0],
        ),
        (Float, "f32v4sqacc $a0:3", [1.0, 4.0, 9.0, 16.0]),
        (
            Float,
            "f32v2mac $a0:1, $a2:3; f32mac $a3, $a3",
            [19.0, -8.0, 0.0, 0.0],
        ),
        (
            Float,
            "uput $TAS, $a2; f32v2axpy $azeros, $a0:1, $a2:3",
            [6.0, -2.0, 0.0, 0.0],
        ),
        (
            Float,
            "f32v4acc $a0:3; setzi $a4, 8; uput $FP_CLR, $a4",
            [0.0; 4],
        ),
        (
            Half,
            "f16v4cmac $a0:1, $a2:3; f16v2cmac $a0, $a0",
            [-2.0, 11.0, 0.0, 0.0],
        ),
        (
            Half,
            "f16v8acc $a0:3; f16v2gina $a4, $a0, 0; f16v2gina $a4, $a0, 0",
            [5.0, 6.0, -7.0, 8.0],
        ),
        (
            Half,
            "uput $TAS, $a0; f16v4mix $azeros, $a0:1, $a2:3",
            [-9.0, -14.0, 17.0, -12.0],
        ),
    ] {
        let input = &input[..16 / kind.bytes() as usize];
        check(
            kind,
            input,
            Float,
            &[(&format!("{code}; {READ}"), &expected)],
        );
    }
    check(
        Half,
        &input,
        Half,
        &[("f16v4acc $a2:3; f16v4gacc $a4:5", &input[4..])],
    );
}

/// Runs `body` on a worker once the supervisor has loaded 32 weights from `PLAIN`.
fn with_weights(body: &str, weights: &[f32], inputs: &[f32]) -> Rig {
    let load = "main: setzi $m0, PLAIN; put $CCCSLOAD, $m0
        .set index, 0; .rept 32; ld64putcs index; .set index, index + 1; .endr\n";
    let body = format!("setzi $m1, FIRST; setzi $m2, SECOND\n{body}");
    let mut rig = Rig::new(&on_one_worker(&body).replace("main:", load));
    rig.write(PLAIN, &Half.encode(weights));
    rig.write(FIRST, &Half.encode(inputs)).main();
    rig
}

fn dot(x: &[f32], y: &[f32]) -> f32 {
    x.iter().zip(y).map(|(x, y)| x * y).sum()
}

#[test]
fn a_matrix_times_a_vector() {
    let (weights, x) = (small_numbers(128, 1), small_numbers(16, 2));
    let body = ".irp phase, 0, 1, 2, 3
            ld64step $a0:1, $mzero, $m1+=, 1
            f16v4sisoamp $azeros, $a0:1, $azeros, PHASE\\phase
        .endr
        .irp phase, 0, 1, 2, 3
            f16v4sisoamp $a0:1, $azeros, $azeros, PHASE\\phase
            st64step $a0:1, $mzero, $m2+=, 1
        .endr";
    let names = (0..4).map(|phase| format!(".set PHASE{phase}, TAMP_F16V4_E4_P{phase}\n"));
    let rig = with_weights(&(names.collect::<String>() + body), &weights, &x);
    let expected: Vec<_> = weights.chunks(16).map(|row| dot(row, &x)).collect();
    assert_eq!(rig.numbers(Float, SECOND, 8), expected);
}

#[test]
fn a_slim_convolution() {
    let (weights, x) = (small_numbers(128, 1), small_numbers(24, 2));
    let body = ".rept 6
            ld64step $a0:1, $mzero, $m1+=, 1
            f16v4sisoslic $a2:3, $a0:1, $azeros, TSLIC_F16V4_1x4_W0
            st64step $a2:3, $mzero, $m2+=, 1
        .endr";
    let rig = with_weights(body, &weights, &x);
    // A sum passes from the last pair of units to the first, and is out four steps after it began.
    let expected = [0, 1, 2, 3].map(|output: usize| {
        let tap = |k: usize| {
            dot(
                &x[4 * (output / 2 + k)..][..4],
                &weights[16 * (6 - 2 * k + output % 2)..],
            )
        };
        (0..4).map(tap).sum::<f32>()
    });
    assert_eq!(rig.numbers(Float, SECOND + 32, 4), expected);
}

#[test]
fn random_numbers_have_their_distributions() {
    const COUNT: usize = 4000;
    for (kind, draw, mean, variance) in [
        (
            Float,
            "urand64 $a0:1; f32v2sufromui $a0:1, $a0:1",
            0.0,
            1.0 / 12.0,
        ),
        (
            Half,
            "urand64 $a0:1; f16v4sufromui $a0:1, $a0:1",
            0.0,
            1.0 / 12.0,
        ),
        (Float, "f32v2grand $a0:1", 0.0, 1.0),
        (
            Float,
            "f32exp $a0, $azero; mov $a1, $a0; setzi $a2, 0x4000; f32v2rmask $a0:1, $a0:1, $a2",
            0.25,
            0.1875,
        ),
        // 1024.25, rounded to a whole number at random, less 1024.
        (
            Half,
            "ldconst $a2, 0x44800800; f32tof16 $a0, $a2; setzi $a2, -1024.0h; f16v2add $a0, $a2:BL, $a0; mov $a1, $a0",
            0.25,
            0.1875,
        ),
    ] {
        let mut rig = Rig::new(&on_one_worker(&format!(
            "setzi $a0, 1 << CSR_W_FP_CTL__ESR__SHIFT; uput $FP_CTL, $a0
            setzi $m1, FIRST; setzi $m2, {COUNT}
            1: {draw}; st64step $a0:1, $mzero, $m1+=, 1; brnzdec $m2, 1b"
        )));
        rig.main();
        let values = rig.numbers(kind, FIRST, COUNT);
        let moment =
            |power| values.iter().map(|x| (x - mean).powi(power)).sum::<f32>() / COUNT as f32;
        assert!(moment(1).abs() < 0.1 * f32::sqrt(variance), "{draw}");
        assert!((moment(2) / variance - 1.0).abs() < 0.12, "{draw}");
    }
}
