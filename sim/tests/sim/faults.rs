//! A planted bug for each kind of fault, and the sound code nearest to it.
//!
//! The line that a fault must name is marked `// here`.

use std::sync::{Arc, Mutex};

use tilefeed_core::{Action, Context, Site, Trap, TrapCode};
use tilefeed_sim::{Call, Checks, Error, Fault, FaultKind, Options};

use crate::support::{FIRST, PLAIN, Rig, SECOND, assembler, on_one_worker, on_workers};

fn rig(source: &str) -> Rig {
    let mut rig = Rig::new(source);
    rig.write(FIRST, &[1; 64]).write(PLAIN, &[1; 64]);
    rig
}

fn line_marked(source: &str, mark: &str) -> u32 {
    let numbered = (2..).zip(source.lines());
    numbered
        .filter(|(_, line)| line.ends_with(mark))
        .last()
        .unwrap()
        .0
}

#[track_caller]
fn planted(source: &str) -> Fault {
    let fault = rig(source).fault();
    let line = line_marked(source, "// here");
    assert!(
        fault.to_string().starts_with(&format!("test.S:{line}: ")),
        "{fault}"
    );
    fault
}

/// A bug that one checker finds, and that runs to its end with only that checker off.
#[track_caller]
fn planted_for(checker: fn(&mut Checks) -> &mut bool, source: &str) -> Fault {
    let mut checks = Checks::ALL;
    *checker(&mut checks) = false;
    let mut unchecked = rig(source);
    unchecked.options = Options::new().checks(checks);
    unchecked.main();
    planted(source)
}

#[test]
fn misaligned_addresses() {
    for (access, bytes) in [
        ("ldz16 $m2", 2),
        ("ld32 $m2", 4),
        ("ld64 $a0:1", 8),
        ("ld128 $a0:3", 16),
        ("st32 $m2", 4),
        ("st64 $a0:1", 8),
    ] {
        let address = FIRST + bytes / 2;
        let body = format!("setzi $m1, {address}\n{access}, $m1, 0 // here");
        let fault = planted(&on_one_worker(&body));
        assert_eq!(fault.kind, FaultKind::Misaligned { address, bytes });
        assert_eq!(fault.context, Context::Worker(0));
    }
    let fault = planted("main: setzi $m0, main; setzi $m1, 2\nrunall $m0, $m1, 0 // here");
    assert_eq!(
        fault.kind,
        FaultKind::Misaligned {
            address: 2,
            bytes: 4
        }
    );
}

#[test]
fn stray_addresses_are_found_with_the_checkers_off_too() {
    for address in [0, 0x4_bffc, 0xe_8000, 0xffff_fffc] {
        for access in ["ld32", "st32"] {
            let source = format!("main: ldconst $m1, {address}\n{access} $m2, $m1, 0 // here");
            let mut unchecked = rig(&source);
            unchecked.options = Options::new().checks(Checks::NONE);
            assert_eq!(planted(&source).kind, FaultKind::StrayAddress { address });
            assert_eq!(unchecked.fault().kind, FaultKind::StrayAddress { address });
        }
    }
    let wide = planted(&on_one_worker(
        "setzi $m1, PLAIN\nld128 $a0:3, $m1, 0 // here",
    ));
    assert_eq!(wide.kind, FaultKind::NotInterleaved { address: PLAIN });
    let patch = planted("main: setzi $m1, main\nst32 $m1, $m1, 0 // here");
    assert!(matches!(patch.kind, FaultKind::StoreToCode { .. }));
}

#[test]
fn control_that_leaves_the_code() {
    for source in [
        "main: setzi $m1, FIRST\nbr $m1 // here",
        "main: setzi $m1, main + 2\nbr $m1 // here",
        "main: nop\nnop // here",
        "main: setzi $m1, FIRST\nrunall $m1, $mzero, 0 // here",
        &on_one_worker("bri 1f + 4 // here\n1: { nop; fnop }"),
    ] {
        assert!(matches!(
            planted(source).kind,
            FaultKind::NoInstruction { .. }
        ));
    }
}

#[test]
fn bank_conflicts() {
    let pair = |first: u32, second: u32| {
        on_one_worker(&format!(
            "setzi $m2, {first}; setzi $m3, {second}
            ld2x64pace $a0:1, $a2:3, $m2:3+=, $mzero, 0 // here"
        ))
    };
    for (first, second) in [
        (PLAIN, PLAIN + 8),
        (FIRST, FIRST + 16),
        (FIRST, FIRST + 0x4000),
    ] {
        let fault = planted_for(|checks| &mut checks.banks, &pair(first, second));
        assert_eq!(fault.kind, FaultKind::BankConflict { first, second });
    }
    for (first, second) in [
        (PLAIN, PLAIN + 0x4000),
        (FIRST, FIRST + 8),
        (FIRST, FIRST + 0x8000),
    ] {
        rig(&pair(first, second)).main();
    }
    let beside_code = "main: setzi $m1, 1f\nld32 $m1, $m1, 0 // here\nbr $lr\n1: .int 7";
    let fault = planted_for(|checks| &mut checks.banks, beside_code);
    assert!(matches!(fault.kind, FaultKind::BankConflict { first, .. } if first == fault.pc));
}

#[test]
fn runall_while_workers_run() {
    let source = |between| {
        format!(
            "main: setzi $m0, work; runall $m0, $mzero, 0; {between}
            runall $m0, $mzero, 0 // here
            br $lr
            work: get $m0, $WSR; mul $m0, $m0, 20; 1: brnzdec $m0, 1b; exitz $mzero"
        )
    };
    assert_eq!(planted(&source("")).kind, FaultKind::WorkersActive);
    rig(&source("sync TEXCH_SYNCZONE_LOCAL")).main();
}

#[test]
fn stack_overflows() {
    let endless = planted("main: add $sp, $sp, -8\nst32 $lr, $sp, 0 // here\ncall $lr, main");
    assert!(matches!(
        endless.kind,
        FaultKind::StackOverflow {
            stack_bytes: 4096,
            ..
        }
    ));

    let frame = |bytes: u32| {
        on_one_worker(&format!(
            "mov $sp, $mworker_base; add $fp, $sp, -{bytes}\nst32 $m0, $fp, 0 // here"
        ))
    };
    assert_eq!(rig(&frame(1024)).main().worker_stack_bytes, 1024);
    for bytes in [1028, 32_000] {
        let fault = planted_for(|checks| &mut checks.stack, &frame(bytes));
        assert!(matches!(
            fault.kind,
            FaultKind::StackOverflow {
                stack_bytes: 1024,
                ..
            }
        ));
    }
    for base in [
        "get $sp, $WORKER_BASE",
        "add $m1, $mzero, -16; and $sp, $mworker_base, $m1",
        "add $m1, $mzero, -16; and $sp, $m1, $mworker_base",
    ] {
        let body = format!("{base}; add $sp, $sp, -2000\nst32 $m0, $sp, 0 // here");
        let fault = planted_for(|checks| &mut checks.stack, &on_one_worker(&body));
        assert!(matches!(fault.kind, FaultKind::StackOverflow { .. }));
    }
    let mut small = Rig::of(&assembler(&frame(16)).stack_bytes(0, 8));
    assert!(matches!(
        small.fault().kind,
        FaultKind::StackOverflow { stack_bytes: 8, .. }
    ));

    // `$sp` as an ordinary pointer, and the stack's base as an arbitrary origin.
    rig(&on_one_worker(
        "setzi $sp, FIRST; ld32 $m1, $sp, 0
        sub $m2, $sp, $mworker_base; ld32 $m1, $mworker_base, $m2, 0",
    ))
    .main();
}

#[test]
fn reads_of_memory_that_nothing_wrote() {
    let unwritten = |body: &str| {
        let source = on_one_worker(&format!("setzi $m1, FIRST + 64; setzi $m4, SECOND\n{body}"));
        planted_for(|checks| &mut checks.unwritten, &source).kind
    };
    let past_the_end = FaultKind::Unwritten {
        address: FIRST + 64,
    };
    for body in [
        "ld32 $m2, $m1, 0 // here",
        "ldz8 $m2, $m1, 0 // here",
        "ld32 $a0, $m1, 0 // here\nst32 $a0, $m4, 0",
        "ld32step $m2, $mzero, $m1+=, 1 // here\nbrz $m2, 1f; 1:",
        "ld32step $m2, $mzero, $m1+=, 1 // here\nmov $m3, $m2; zero $m2; st32 $m3, $m4, 0",
        "ld64step $a0:1, $mzero, $m1+=, 1 // here\nf32add $a2, $a0, $a0",
        "ld64step $a0:1, $mzero, $m1+=, 1 // here\nmov $a2:3, $a0:1\nst64 $a2:3, $m4, 0",
    ] {
        assert_eq!(unwritten(body), past_the_end);
    }
    let far = unwritten("ld64 $a0:1, $m4, 0 // here");
    assert_eq!(far, FaultKind::Unwritten { address: SECOND });
}

#[test]
fn loads_that_are_never_used_are_no_fault() {
    for body in [
        "ld32 $mzero, $m1, 0",
        "ld32step $m2, $mzero, $m1+=, 1; mov $m3, $m2; zero $m3; st32 $m3, $m1, 0",
        "ld64step $a0:1, $mzero, $m1+=, 1; zero $a0:1; st64 $a0:1, $m1, 0",
        "st32 $m0, $m1, 1; ldb16 $a0, $m1, 1; setzi $a1, 7; roll16 $a0, $a1, $a0; st32 $a0, $m1, 0",
    ] {
        rig(&on_one_worker(&format!("setzi $m1, SECOND; {body}"))).main();
    }
}

#[track_caller]
fn race(source: &str) -> (u32, Context, Context) {
    let fault = planted_for(|checks| &mut checks.races, source);
    let FaultKind::Race { address, other, .. } = fault.kind else {
        panic!("{fault}");
    };
    assert_ne!(other, fault.context);
    (address, fault.context, other)
}

#[test]
fn workers_racing_on_a_word() {
    let stores = on_workers("setzi $m1, FIRST\nst32 $m0, $m1, 0 // here");
    assert_eq!(race(&stores).0, FIRST);

    // Whichever comes first, and however long before, the later access is caught.
    for (early, late) in [("st32", "ld32"), ("ld32", "st32")] {
        let source = on_workers(&format!(
            "setzi $m1, FIRST; brnz $m0, 1f
            {early} $m2, $m1, 0 // other
            exitz $mzero
            1: cmpeq $m2, $m0, 3; brz $m2, 3f
            setzi $m2, 100; 2: brnzdec $m2, 2b
            {late} $m2, $m1, 0 // here
            3:"
        ));
        assert_eq!(
            race(&source),
            (FIRST, Context::Worker(3), Context::Worker(0))
        );
        let other = format!("at test.S:{}", line_marked(&source, "// other"));
        assert!(planted(&source).to_string().contains(&other));
    }
    rig(&on_workers(
        "setzi $m1, FIRST; ld32 $m2, $m1, 8; stm32 $m2, $m1, $m0",
    ))
    .main();
}

#[test]
fn workers_racing_on_halves_of_a_word() {
    let source = |shift: u32| {
        on_workers(&format!(
            "setzi $m1, FIRST; shl $m2, $m0, {shift}; and $m3, $m2, 2; andc $m2, $m2, 3
            setzi $a1, 0x3c00
            ld32 $a0, $m1, $m2, 0 // here
            brz $m3, 1f
            sort4x16lo $a0, $a0, $a1; bri 2f
            1: swap16 $a0, $a0; sort4x16lo $a0, $a1, $a0
            2: st32 $a0, $m1, $m2, 0"
        ))
    };
    let (address, Context::Worker(first), Context::Worker(second)) = race(&source(1)) else {
        panic!("the supervisor has no part in this");
    };
    assert_eq!([first / 2, second / 2], [(address - FIRST) as usize / 4; 2]);
    rig(&source(2)).main();
}

#[test]
fn the_supervisor_races_until_it_syncs() {
    let source = |between| {
        format!(
            "main: setzi $m0, work; setzi $m1, FIRST; st32 $m1, $m1, 0
            runall $m0, $m1, 1; {between}
            ld32 $m2, $m1, 0 // here
            br $lr
            work: st32 $mzero, $mvertex_base, 0; exitz $mzero"
        )
    };
    assert_eq!(
        race(&source("")),
        (FIRST, Context::Supervisor, Context::Worker(0))
    );
    rig(&source("sync TEXCH_SYNCZONE_LOCAL")).main();

    // It may prepare the next worker's state while an earlier one runs.
    rig(
        "main: setzi $m0, work; setzi $m1, SECOND; setzi $m2, SECOND - TMEM_REGION0_BASE_ADDR
        st32 $m1, $m1, 0; run $m0, $m2, 0
        st32 $m1, $m1, 1; run $m0, $m2, 1
        br $lr
        work: ld32 $m0, $mvertex_base, 0; exitz $mzero",
    )
    .main();
}

#[test]
fn a_program_that_never_ends() {
    for source in ["main: bri main // here", &on_workers("1: bri 1b // here")] {
        let mut rig = rig(source);
        rig.options = Options::new().cycle_budget(10_000);
        let fault = rig.fault();
        assert_eq!(fault.kind, FaultKind::OutOfCycles { budget: 10_000 });
        assert!((10_000..10_006).contains(&fault.cycle));
        assert_eq!(
            fault.location.unwrap().line(),
            line_marked(source, "// here")
        );
    }
}

#[test]
fn instructions_of_the_other_context() {
    for source in [
        "main: f32add $a0, $a0, $a0 // here",
        "main: exitz $mzero // here",
        &on_one_worker("sync TEXCH_SYNCZONE_LOCAL // here"),
        &on_one_worker("runall $m0, $m0, 0 // here"),
    ] {
        assert_eq!(planted(source).kind, FaultKind::WrongContext);
    }
    let count = planted(&on_one_worker(
        "setzi $m1, 65536\nrpt $m1, 0 // here\n{ nop; fnop }",
    ));
    assert_eq!(count.kind, FaultKind::RepeatCount { count: 65536 });
}

#[test]
fn what_is_not_modelled_is_never_skipped() {
    for source in [
        &on_one_worker("f32v2aop $a0:1, $a2:3, 0 // here"),
        &on_one_worker("{ nop; f16v4class $a0, $a2:3 } // here"),
        &on_one_worker("f16v4sisoamp $a0:1, $a0:1, $a0:1, 12 // here"),
        "main: sync 3 // here",
        "main: put 77, $m0 // here",
    ] {
        assert!(matches!(planted(source).kind, FaultKind::Unmodelled(_)));
    }
    let external = planted(".extern helper\nmain: call $lr, helper // here");
    assert_eq!(external.kind, FaultKind::UndefinedSymbol("helper".into()));
}

#[test]
fn floating_point_exceptions_once_enabled() {
    for (exception, bit, operation) in [
        ("invalid operation", "INV", "f32div $a0, $azero, $azero"),
        ("division by zero", "DIV0", "f32div $a0, $a1, $azero"),
        ("overflow", "OFLO", "f32mul $a0, $a1, $a1"),
        ("overflow", "OFLO", "f32tof16 $a0, $a1"),
    ] {
        let source = |on: u32| {
            on_one_worker(&format!(
                "setzi $a0, {on} << CSR_W_FP_CTL__{bit}__SHIFT; uput $FP_CTL, $a0
                ldconst $a1, 0x7f000000\n{operation} // here"
            ))
        };
        assert_eq!(
            planted(&source(1)).kind,
            FaultKind::FloatingPoint(exception)
        );
        rig(&source(0)).main();
    }
}

#[test]
fn traps_reach_the_hook() {
    let source = on_workers("cmpeq $m1, $m0, 4; brz $m1, 1f\ntrap 1 // here\n1:");
    let source = source.replace("main:", "main: nop; TRAP;");
    assert_eq!(
        planted(&source.replace("TRAP", "")).kind,
        FaultKind::Trap(TrapCode::Pbrk1)
    );

    let mut rig = rig(&source.replace("TRAP", "trap 0"));
    let heard = Arc::new(Mutex::new(Vec::new()));
    let (log, program) = (heard.clone(), rig.program.clone());
    rig.options = Options::new().trap_hook(move |trap: &Trap<'_>| {
        let Site::Tile { tile: 0, pc } = trap.site else {
            return Action::Stop;
        };
        let line = program.location(pc).unwrap().line();
        log.lock().unwrap().push((trap.context, trap.code, line));
        Action::Resume
    });
    rig.main();
    let expected = [
        (Context::Supervisor, TrapCode::Pbrk0, 3),
        (
            Context::Worker(4),
            TrapCode::Pbrk1,
            line_marked(&source, "// here"),
        ),
    ];
    assert_eq!(*heard.lock().unwrap(), expected);

    rig.options = Options::new().trap_hook(|_: &Trap<'_>| Action::Stop);
    assert_eq!(rig.fault().kind, FaultKind::Trap(TrapCode::Pbrk0));
}

#[test]
fn a_tile_can_be_called_again_after_a_fault() {
    let bug = "setzi $m1, SECOND; stm32 $m0, $m1, $m0; nop
        rpt 9, 0; { ld32 $m1, $mzero, 0; fnop }";
    let source = format!("{}\nsound: nop; nop; exitnz $mzero", on_workers(bug));
    let mut rig = rig(&source);
    rig.fault();
    assert_eq!(rig.words(SECOND, 6), [0, 1, 2, 3, 4, 5]);
    let run = rig.call(&Call::on_all_workers(
        rig.program.symbol("sound").unwrap(),
        0,
    ));
    assert_eq!((run.instructions, run.failed_workers), (18, 6));
}

#[test]
fn the_host_is_checked_too() {
    let Rig {
        mut tile,
        program,
        options,
    } = rig("main: br $lr");
    for address in [0, 0xe_7ffd, u32::MAX] {
        assert!(matches!(
            tile.write(address, &[0; 4]),
            Err(Error::OutsideMemory { .. })
        ));
        assert!(matches!(
            tile.read(address, &mut [0; 4]),
            Err(Error::OutsideMemory { .. })
        ));
    }
    for address in [program.code().start, program.free().end - 2] {
        assert!(matches!(
            tile.write(address, &[0; 4]),
            Err(Error::Reserved { .. })
        ));
    }
    tile.write(program.free().start, &vec![0; program.free().len()])
        .unwrap();

    let call = Call::supervisor(program.symbol("main").unwrap()).register(12, 0);
    assert!(matches!(
        tile.call(&call, &options),
        Err(Error::NoSuchRegister(12))
    ));
    for call in [Call::supervisor(0), Call::on_worker(FIRST, 0)] {
        assert!(matches!(tile.call(&call, &options), Err(Error::Fault(_))));
    }
}
