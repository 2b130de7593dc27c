//! Codelets that map and reduce vectors.

use tilefeed_sim::Run;

use super::{Codelet, EXTRA, shorts};
use crate::support::{FIRST, Kind, PLAIN, SECOND, THIRD, small_numbers, words};

/// `a += 3 b`. With `b` beside `a` the codelet takes its slow path, and otherwise its paced one.
pub(super) fn scaled_add(kind: Kind, count: u32, b_at: u32) -> Run {
    let name = format!("ScaledAddSupervisor___{0}_{0}_{0}_false", kind.name());
    let mut codelet = Codelet::new("popops", &["ScaledAddSupervisor_fp.S"], &name);
    let (a, b) = (small_numbers(count, 1), small_numbers(count, 2));
    (codelet.rig)
        .write(FIRST, &kind.encode(&a))
        .write(b_at, &kind.encode(&b))
        .write(EXTRA, &kind.encode(&[3.0]));
    let run = codelet.on_all_workers(&[FIRST, b_at, shorts(EXTRA / 16, count)]);
    let expected: Vec<_> = a.iter().zip(&b).map(|(a, b)| a + 3.0 * b).collect();
    assert_eq!(codelet.rig.numbers(kind, FIRST, a.len()), expected);
    run
}

pub(super) fn fill(kind: Kind, count: u32) -> Run {
    let mut codelet = Codelet::new("popops", &["Fill.S"], &format!("Fill___{}", kind.name()));
    codelet.rig.write(FIRST, &vec![0; 4 * count as usize + 4]);
    let value = u32::from_le_bytes(kind.encode(&[2.5; 2])[..4].try_into().unwrap());
    let run = codelet.on_worker(&[value, FIRST, count]);
    let expected = [vec![2.5; count as usize], vec![0.0]].concat();
    assert_eq!(codelet.rig.numbers(kind, FIRST, expected.len()), expected);
    run
}

/// Sums each of `outputs` runs of `each` numbers.
pub(super) fn sum(kind: Kind, outputs: u32, each: u32) -> Run {
    let name = format!(
        "ContinuousReduce___popops__ReduceAdd_{}_float_false",
        kind.name()
    );
    let mut codelet = Codelet::new("popops", &["ContinuousReductionAcc.S"], &name);
    let values = small_numbers(outputs * each, 1);
    codelet.rig.write(FIRST, &kind.encode(&values));
    let run = codelet.on_worker(&[FIRST, SECOND, shorts(outputs - 1, each)]);
    let runs = values.chunks(each as usize);
    let sums: Vec<f32> = runs.map(|run| run.iter().sum()).collect();
    assert_eq!(codelet.rig.numbers(Kind::Float, SECOND, sums.len()), sums);
    run
}

pub(super) fn count_loop(count: u32, limit: u32) -> Run {
    let mut codelet = Codelet::new("popops", &["ForLoopCounter.S"], "ForLoopCounter___int");
    codelet.rig.write(EXTRA, &words(&[count, limit]));
    let run = codelet.on_supervisor(&[EXTRA, EXTRA + 4, EXTRA + 8, 2]);
    let goes_on = (count + 2 != limit).into();
    assert_eq!(codelet.rig.words(EXTRA, 3), [count + 2, limit, goes_on]);
    run
}

#[test]
#[ignore = "needs poplibs: set POPLIBS"]
fn scaled_add_on_both_paths() {
    for kind in Kind::BOTH {
        for count in [2, 13, 24, 101, 1200] {
            scaled_add(kind, count, FIRST + 0x2000);
            scaled_add(kind, count, SECOND);
        }
    }
}

#[test]
#[ignore = "needs poplibs: set POPLIBS"]
fn fill_and_sum() {
    for kind in Kind::BOTH {
        for count in [1, 2, 7, 64, 101] {
            fill(kind, count);
            sum(kind, 3, count);
        }
    }
}

#[test]
#[ignore = "needs poplibs: set POPLIBS"]
fn for_loop_counter() {
    count_loop(4, 10);
    count_loop(8, 10);
}

#[test]
#[ignore = "needs poplibs: set POPLIBS"]
fn clamp() {
    for kind in Kind::BOTH {
        let mut codelet = Codelet::new("popops", &["Clamp.S"], &format!("Clamp___{}", kind.name()));
        let values = small_numbers(38, 1);
        (codelet.rig)
            .write(FIRST, &kind.encode(&values))
            .write(SECOND, &kind.encode(&[-3.0; 38]))
            .write(THIRD, &kind.encode(&[4.0; 38]))
            .write(EXTRA, &words(&[FIRST, SECOND, THIRD, PLAIN, 38]));
        codelet.on_worker(&[EXTRA, EXTRA + 4, EXTRA + 8, EXTRA + 12, 1]);
        let expected: Vec<_> = values.iter().map(|x| x.clamp(-3.0, 4.0)).collect();
        assert_eq!(codelet.rig.numbers(kind, PLAIN, 38), expected);
    }
}

#[test]
#[ignore = "needs poplibs: set POPLIBS"]
fn activations() {
    let functions = [
        ("TANH", f32::tanh as fn(f32) -> f32),
        ("RELU", |x| x.max(0.0)),
        ("SIGMOID", |x| 1.0 / (1.0 + (-x).exp())),
    ];
    for (kind, tolerance) in [(Kind::Float, 1e-6), (Kind::Half, 1e-3)] {
        for (function, reference) in functions {
            let name = format!(
                "UnaryOp1D___popops__expr__UnaryOpType__{function}_{}",
                kind.name()
            );
            let mut codelet = Codelet::new("popops", &["unaryOps1DNonLinearity.S"], &name);
            let values: Vec<_> = small_numbers(102, 1).iter().map(|x| x / 4.0).collect();
            codelet.rig.write(FIRST, &kind.encode(&values));
            codelet.on_all_workers(&[FIRST, SECOND, 102]);
            for (x, y) in values.iter().zip(codelet.rig.numbers(kind, SECOND, 102)) {
                assert!((reference(*x) - y).abs() < tolerance, "{name}({x}) = {y}");
            }
        }
    }
}

/// The general reduction, which reads its sums out through the matrix unit's queue.
#[test]
#[ignore = "needs poplibs: set POPLIBS"]
fn reduce_columns() {
    for (kind, columns) in [(Kind::Float, 7), (Kind::Half, 15), (Kind::Half, 24)] {
        let name = format!(
            "Reduce___popops__ReduceAdd_{}_float_false_popops__ReductionSpecialisation__DEFAULT",
            kind.name()
        );
        let mut codelet = Codelet::new("popops", &["ReductionSpecial01Acc.S"], &name);
        let values = small_numbers(5 * columns, 1);
        // Each list has one vector, with its length above an offset of 18 bits.
        let lists = [columns << 18, (5 * columns) << 18, 1];
        (codelet.rig)
            .write(FIRST, &kind.encode(&values))
            .write(EXTRA, &words(&lists));
        codelet.on_worker(&[
            SECOND,
            EXTRA | 1 << 24,
            EXTRA + 8,
            FIRST,
            (EXTRA + 4) | 1 << 24,
        ]);
        let columns = columns as usize;
        let column = |first| values[first..].iter().step_by(columns).sum();
        let sums: Vec<f32> = (0..columns).map(column).collect();
        assert_eq!(codelet.rig.numbers(Kind::Float, SECOND, columns), sums);
    }
}
