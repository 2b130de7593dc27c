//! What instructions cost, and the profile that reports it.

use serde_json::Value;
use tilefeed_sim::{Call, Options};

use crate::support::{FIRST, Rig, on_one_worker, on_workers};

/// The cycles that `body` adds to an otherwise empty program of the kind that `wrap` makes.
#[track_caller]
fn cost(wrap: fn(&str) -> String, body: &str) -> u64 {
    let cycles = |body: &str| Rig::new(&wrap(&format!("nop; nop; {body}"))).main().cycles;
    cycles(body) - cycles("")
}

#[test]
fn a_worker_issues_every_sixth_cycle_alone_or_not() {
    for wrap in [on_workers, on_one_worker] {
        assert_eq!(cost(wrap, ".rept 10; add $m1, $m1, 1; .endr"), 60);
        assert_eq!(cost(wrap, "{ add $m1, $m1, 1; f32add $a0, $a0, $a0 }"), 6);
        assert_eq!(cost(wrap, "bri 1f; nop; 1:"), 6);
        assert_eq!(cost(wrap, "f32div $a0, $a0, $a0"), 3 * 6);
        assert_eq!(cost(wrap, "f32sqrt $a0, $a0"), 5 * 6);
    }
}

#[test]
fn a_repeat_costs_one_slot_more_than_its_bodies() {
    for count in [0, 1, 50] {
        let body = format!("{{ rpt {count}, 1; fnop }}; {{ nop; fnop }}; {{ nop; fnop }}");
        assert_eq!(cost(on_workers, &body), 6 * (1 + 2 * count));
    }
}

#[test]
fn the_supervisor_issues_every_cycle_unless_it_stalls() {
    let wrap = |body: &str| format!("main: {body}\nbr $lr");
    for (body, cycles) in [
        ("setzi $m0, 1; setzi $m1, 1; setzi $m2, 1", 3),
        ("setzi $m0, 1; add $m1, $m0, 1", 2 + 6),
        ("setzi $m0, 1; nop; nop; nop; nop; nop; add $m1, $m0, 1", 7),
        ("brnz $mzero, 1f; 1:", 1),
        ("brz $mzero, 1f; 1:", 6),
        ("put $FP_ICTL, $mzero", 6),
    ] {
        assert_eq!(cost(wrap, body), cycles, "{body}");
    }
}

#[test]
fn the_supervisor_has_only_the_slots_that_workers_leave() {
    let cycles = |start: &str| {
        let source = format!(
            "main: setzi $m0, work; {start}; .rept 500; nop; .endr; br $lr
            work: setzi $m0, 97; 1: brnzdec $m0, 1b; exitz $mzero"
        );
        Rig::new(&source).main().cycles
    };
    assert!((600..630).contains(&cycles("run $m0, $mzero, 0")));
    assert!((1100..1130).contains(&cycles("runall $m0, $mzero, 0")));
}

#[test]
fn vertices_share_the_workers() {
    let mut rig =
        Rig::new("work: setzi $m0, 96; 1: brnzdec $m0, 1b; st32 $m1, $mvertex_base, 0; exitz $m0");
    let work = rig.program.symbol("work").unwrap();
    for (vertices, waves) in [(6, 1), (7, 2), (18, 3)] {
        let call = |index| Call::on_worker(work, FIRST + 4 * index).register(1, vertices + index);
        let calls: Vec<_> = (0..vertices).map(call).collect();
        let run = rig.tile.call_all(&calls, &rig.options).unwrap();
        assert!(run.cycles.abs_diff(600 * waves) < 12, "{run:?}");
        assert_eq!(
            rig.words(FIRST, calls.len()),
            Vec::from_iter(vertices..2 * vertices)
        );
    }
}

#[test]
fn the_profile_and_the_trace_account_for_every_cycle() {
    let source = on_workers("call $lr, inner; call $lr, inner") + "\ninner: nop; loop: nop; br $lr";
    let mut rig = Rig::new(&source);
    rig.options = Options::new().profile(true);
    let run = rig.main();
    let profile = rig.tile.profile().unwrap();
    let rows = profile.functions().into_iter();
    let rows: Vec<_> = rows
        .map(|f| {
            (
                &*f.name,
                f.instructions,
                f.supervisor_cycles,
                f.worker_cycles,
            )
        })
        .collect();
    let expected = [
        ("inner", 36, 0, 216),
        ("work", 30, 0, 150),
        ("main", 4, run.cycles, 0),
    ];
    assert_eq!(rows, expected);

    let mut json = Vec::new();
    profile.write_trace(&mut json).unwrap();
    let trace: Value = serde_json::from_slice(&json).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let track = events
        .iter()
        .find(|event| event["args"]["name"] == "worker 5")
        .unwrap();
    let spans: Vec<_> = events
        .iter()
        .filter(|e| e["ph"] == "X" && e["tid"] == track["tid"])
        .collect();
    let names: Vec<_> = spans.iter().map(|span| &span["name"]).collect();
    assert_eq!(names, ["work", "inner", "work", "inner", "work"]);
    for pair in spans.windows(2) {
        let [start, length, next] =
            [&pair[0]["ts"], &pair[0]["dur"], &pair[1]["ts"]].map(|n| n.as_f64().unwrap());
        assert!((start + length - next).abs() < 1e-9);
    }
}
