//! The preprocessor, the directives, the linker and their errors.

use std::fs;

use proptest::prelude::*;
use tilefeed_sim::{Assembler, Call, Error, Options, Target, Tile};

use crate::support::{Rig, assembler, on_workers, seeded};

/// The value that `source` gives the symbol `x`.
#[track_caller]
fn x(source: &str) -> u32 {
    Rig::new(source).program.symbol("x").unwrap()
}

#[test]
fn the_preprocessor() {
    for (source, expected) in [
        ("#define A B + 1\n#define B 2\n.set x, A * 3", 5),
        (
            "#define F(a, b) ((a) * (b))\n.set x, F(F(1 + 1, 2),\n 3)",
            12,
        ),
        (
            "#define CAT(a, b) a ## b\n#define A1 7\n.set x, CAT(A, 1) + CAT(, 2)",
            9,
        ),
        (
            "#define N 4\n#define CAT(a) a ## 0\n#define OUTER(a) CAT(a)\n.set x, OUTER(N)",
            40,
        ),
        ("#define F(n) 1\n.set F, 5\n.set x, F + F(0)", 6),
        (".set y, 2\n#define y y + 1\n.set x, y", 3),
        ("#define SET(...) .set __VA_ARGS__\nSET(x, 8)", 8),
        ("#define A 1 + \\\n 2 /* a\n b */ + 3 // c\n.set x, A", 6),
        (
            "#define S(a) #a\n.data\na: .ascii S(p  + q)\n.set x, . - a",
            5,
        ),
        (
            "#if defined(A) || B\n#error no\n#elif 1 + 1 == 2 ? 3 & 1 : 0\nx = 1\n#else\nx = 2\n#endif",
            1,
        ),
        (
            "#if 0\n#if 1 / 0\n#else\n#error no\n#endif\n#else\nx = 4\n#endif",
            4,
        ),
        (
            "#define A\n#undef A\n#ifndef A\nx = __IPU_ARCH_VERSION__\n#endif",
            2,
        ),
        ("\r// a\r#define A 1 + \\\r\n 2\rx = A\r", 3),
        (".set \"x\", 6", 6),
        ("# it's a comment\nx = 3 # so is this", 3),
        (
            "x = 1 << 2 + 1\n#if (1 << 2 + 1) != 8\n#error C differs\n#endif",
            5,
        ),
    ] {
        assert_eq!(x(source), expected, "{source}");
    }
}

#[test]
fn macros_repeats_and_conditionals() {
    for (source, expected) in [
        (".macro m a b=2 c=3\nx = \\a\\b\\()\\c\n.endm\nm 1", 123),
        (
            ".macro m a, b=2, c=3\nx = \\a\\b\\c\n.endm\nm c=5, a=4",
            425,
        ),
        (".macro m a b\nx = \\a * \\b\n.endm\nm 1 + 2 (3 - 1)", 5),
        (".macro m a rest:vararg\n.set \\rest\n.endm\nm 0, x, 9", 9),
        (".macro m body\n\\body\n.endm\nm \"y = 2; x = y + 1\"", 3),
        (".macro m\nl\\@: nop\n.endm\nm; m\nx = l1 - l0", 4),
        (
            ".macro m n\n.if \\n == 0\n.exitm\n.endif\nx = x + \\n\nm (\\n - 1)\n.endm\nx = 0\nm 4",
            10,
        ),
        (
            ".macro outer n\n.macro inner\nx = \\n\n.endm\n.endm\nouter 6\ninner",
            6,
        ),
        (
            ".macro m t\n.ifc \\t, half\nx = 2\n.else\nx = 4\n.endif\n.endm\nm half",
            2,
        ),
        (
            ".ifnc a,a\nx = 1\n.elseif 0\nx = 2\n.else\nx = 3\n.endif",
            3,
        ),
        (".ifdef y\n.error \"no\"\n.endif\n.ifb\nx = 1\n.endif", 1),
        ("x = 0\n.rept 3\n.irpc d, 12\nx = x + \\d\n.endr\n.endr", 9),
        ("1: nop\n1: nop\n.set x, 1f - 1b\nnop\n1:", 8),
        (
            "a: nop\n.if (. - a) & 7\nnop\n.endif\n.p2align 4\nx = . - a",
            16,
        ),
        (
            "x = -(2 > 1) + (1 && 5) + !0 + (~0 & 0b10) + 010 + 'a' % 0x10",
            14,
        ),
    ] {
        assert_eq!(x(source), expected, "{source}");
    }
}

#[test]
fn data_sections_reach_memory() {
    let rig = Rig::new(
        ".section .rodata, \"a\"
        x: .byte 1, -1; .short 0x302; .int x; .half 1.0; .align 4; .float -2
        .asciz \"a;\\n\"; .fill 2, 2, 7; .space 2, 9",
    );
    let x = rig.program.symbol("x").unwrap();
    let rest = [
        0, 0x3c, 0, 0, 0, 0, 0, 0xc0, b'a', b';', 10, 0, 7, 0, 7, 0, 9, 9,
    ];
    assert_eq!(
        rig.read(x, 26),
        [&[1, 255, 2, 3], &x.to_le_bytes()[..], &rest].concat()
    );
    assert!(rig.program.free().end <= x);
}

#[test]
fn includes_are_searched_for_in_order() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        (
            "src/main.S",
            "#include \"a.h\"\n#include <b.h>\n#include \"b.h\"\n#include \"c.h\"\n.include \"d.s\"",
        ),
        ("src/a.h", "x = 1"),
        ("src/d.s", "x = x * 10 + 4"),
        ("include/a.h", "#error the nearer file wins"),
        ("include/b.h", "#pragma once\nx = x * 10 + 2"),
    ] {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let assembler = Assembler::new(Target::C600)
        .file(folder.path().join("src/main.S"))
        .include_dir(folder.path().join("include"))
        .header(
            "c.h",
            "#if __IPU_ARCH_VERSION__ == 21\nx = x * 10 + THREE\n#endif",
        )
        .define("THREE", "3");
    assert_eq!(assembler.assemble().unwrap().symbol("x").unwrap(), 1234);

    let absent = Assembler::new(Target::Mk2).file(folder.path().join("absent.S"));
    assert!(
        absent
            .assemble()
            .unwrap_err()
            .to_string()
            .contains("absent.S")
    );
}

#[test]
fn files_share_only_what_they_export() {
    let other = ".globl helper\nhelper: bri local\nlocal: add $m0, $m0, 2; br $lr
        .section .text.unused\ncall $lr, nowhere";
    let both = assembler("main: setzi $m0, 5; bri local\nlocal: bri helper").text("other.S", other);
    let error = both.assemble().unwrap_err();
    assert_eq!(error.to_string(), "other.S:5: undefined symbol `nowhere`");

    let mut rig = Rig::of(&both.clone().keep("main"));
    rig.main();
    assert_eq!(rig.tile.registers()[0], 7);
    assert!(matches!(
        rig.program.symbol("local"),
        Err(Error::AmbiguousSymbol(_))
    ));
    assert!(matches!(
        rig.program.symbol("absent"),
        Err(Error::UnknownSymbol(_))
    ));
    assert!(both.clone().keep("absent").assemble().is_err());

    let twice = both
        .text("third.S", ".globl helper\nhelper:")
        .assemble()
        .unwrap_err();
    assert_eq!(
        twice.to_string(),
        "third.S:2: `helper` is already defined at other.S:2"
    );
}

#[test]
fn declared_stack_usage_is_kept_and_provided() {
    let source = "#include \"poplar/StackSizeDefs.hpp\"\nDEF_STACK_USAGE (2000 + 48) work\n";
    let mut rig = Rig::new(
        &(source.to_owned() + &on_workers("add $sp, $mworker_base, -2048; st32 $m0, $sp, 0")),
    );
    assert_eq!(rig.program.stack_usage("work"), Some(2048));
    assert_eq!(rig.program.stack_usage("main"), None);
    assert_eq!(rig.main().worker_stack_bytes, 2048);
}

#[test]
fn what_popc_would_refuse_is_a_warning() {
    let program = Rig::new("sync TEXCH_SYNCZONE_LOCAL\n.supervisor\nfnop").program;
    let warnings: Vec<_> = program.warnings().iter().map(ToString::to_string).collect();
    let expected = [
        "test.S:2: popc accepts `sync` only after .supervisor",
        "test.S:4: popc accepts `fnop` only after .worker",
    ];
    assert_eq!(warnings, expected);
    assert_eq!(Rig::new(&on_workers("fnop")).program.warnings(), []);
}

#[test]
fn an_error_gives_file_line_and_cause() {
    for (source, line, cause) in [
        (
            "nop\n/* a\nb */\nfrobnicate $m0",
            4,
            "unknown instruction `frobnicate`",
        ),
        (".frobnicate 1", 1, "unknown directive `.frobnicate`"),
        ("add $m0, $m1", 1, "expected `add $m, $m, $m/immediate`"),
        ("xor $m0, $m1, 1", 1, "invalid operands for `xor`"),
        ("st32 $m0, $m1, $m2, $m3", 1, "invalid operands for `st32`"),
        ("ld32step $m0, $m1, $m2, 1", 1, "$m+="),
        ("add $m0, $m16, 1", 1, "unknown register `$m16`"),
        ("ld64 $a1:2, $m0, 0", 1, "not an aligned pair"),
        ("setzi $mvertex_base, 0", 1, "read-only"),
        ("add $m0, $m0, 65536", 1, "-32768 to 65535"),
        ("and $m0, $m0, 4096", 1, "0 to 4095"),
        ("or $m0, $m0, 0x1001", 1, "highest 12 bits"),
        ("x: and $m0, $m0, x", 1, "out of range"),
        (
            "ld2x64pace $a0:1, $a0:1, $m0:1+=, $m2, 0",
            1,
            "one register twice",
        ),
        ("ldb8 $a0, $m0, 0", 1, "ipu21"),
        ("nop\nbri nowhere", 2, "undefined symbol `nowhere`"),
        ("bri 1f", 1, "no label `1` follows"),
        ("bri 1b\n1:", 1, "no label `1` precedes"),
        ("a:\na:", 2, "already defined at bad.S:1"),
        ("{ fnop; nop }", 1, "main instruction and then an aux one"),
        ("{ nop }", 1, "two instructions, not 1"),
        ("{ ld32 $a0, $m0, 0; zero $a0:1 }", 1, "both halves"),
        ("{ ldconst $m0, 1; fnop }", 1, "cannot be part of a bundle"),
        ("nop\n{ nop\nfnop", 2, "no closing brace"),
        ("rpt 1, 0\n{ nop; fnop }", 1, "multiple of 8"),
        ("nop; rpt 1, 0\nnop; nop", 2, "only bundles"),
        (
            "nop; rpt 1, 0\n{ get $m0, $WSR; fnop }",
            2,
            "control or system",
        ),
        ("nop; rpt 1, 1\n{ nop; fnop }", 1, "runs past"),
        (".data\nnop", 2, "not a section of code"),
        (".byte 1\nnop", 2, "multiple of 4"),
        (".byte 256", 1, "does not fit in 8 bits"),
        (".align 3", 1, "power of two"),
        (".space 1 << 40", 1, "cannot fit"),
        (".int 1 / 0", 1, "division by zero"),
        (".int 09", 1, "`09` is not a number"),
        (".set a, b\n.set b, a\n.int a", 3, "refers to itself"),
        ("\n#include \"absent.h\"", 2, "cannot find `absent.h`"),
        ("#include \"loop.h\"", 1, "included too deeply"),
        ("#if 1\nnop", 1, "no endif"),
        (".else", 1, "belongs to no if"),
        ("#error stop", 1, "stop"),
        ("#define F(a) a\nF(1, 2)", 2, "takes 1 arguments, not 2"),
        ("/* open", 1, "never ends"),
        (
            "#define F(a) a\nF(nop\n#if 0\n;nop\n#endif\n)",
            2,
            "before a directive",
        ),
        ("nop\r\nnop // a\rbad", 3, "`bad`"),
        (". = . + 8", 1, "cannot be assigned"),
        (".set $m0, 1", 1, "not the name of a symbol"),
        (".equiv a, 1\n.equiv a, 2", 2, "already defined"),
        (".macro m", 1, "no .endm"),
        (".macro m a:req\n.endm\nm", 3, "needs a value for `a`"),
        (
            ".macro m\nbad\n.endm\n\nm",
            2,
            "`bad`, expanded from bad.S:5",
        ),
        (".macro m\nm\n.endm\nm", 2, "nest more than"),
        (".rept 1 << 40\nnop\n.endr", 1, "far more than a tile holds"),
    ] {
        let assembler = Assembler::new(Target::Mk2).header("loop.h", "#include \"loop.h\"");
        let error = assembler
            .text("bad.S", source)
            .assemble()
            .expect_err(source);
        assert_eq!(error.location().unwrap().line(), line, "{source}");
        assert!(error.to_string().contains(cause), "{source}: {error}");
    }
}

#[test]
fn text_that_grows_without_bound_is_refused() {
    let halves = (0..60).map(|n| format!("a{n} = a{0} + a{0}\n", n + 1));
    let forward = String::from_iter(halves) + "a60 = 0\n.int a0";
    let pasted = "#define C(x) x##x\n#define D(x) C(x)\n".to_owned()
        + &"D(".repeat(40)
        + "a"
        + &")".repeat(40);
    let multiplied = format!(".macro m a\nm {}\n.endm\nm x", "\\a".repeat(20_000));
    let sections = ".macro m\n.section s\\@\n.space 600000\n.endm\n.rept 9000\nm\n.endr";
    let included = "#include \"wide.h\"\n".repeat(100);
    for (source, cause) in [
        ("x = y\n.rept 60\nx = x + x\n.endr", "too large"),
        ("x = y\n.rept 30000\nx = x + 1\n.endr", "too large"),
        (&forward, "too large"),
        (&pasted, "too large"),
        (&multiplied, "far more than a tile holds"),
        (sections, "cannot fit"),
        (&included, "far more than a tile holds"),
        (".rept 1 << 40\n.endr", "far more than a tile holds"),
    ] {
        let wide = format!("// {}", "x".repeat(1 << 20));
        let error = assembler(source).header("wide.h", wide).assemble();
        let error = error.expect_err(source);
        assert!(error.cause().contains(cause), "{source}: {error}");
        assert!(error.location().is_some());
    }

    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(33 << 20).unwrap();
    let error = Assembler::new(Target::Mk2).file(file.path()).assemble();
    assert!(error.unwrap_err().cause().contains("larger than 32 MiB"));
}

#[test]
fn a_program_that_does_not_fit_is_refused() {
    for (assembler, cause) in [
        (assembler(".space 0x34000"), "outgrows region 0"),
        (assembler(".data; .space 0x9a000"), "do not fit"),
        (assembler("").stack_bytes(u32::MAX, u32::MAX), "do not fit"),
    ] {
        assert!(assembler.assemble().unwrap_err().cause().contains(cause));
    }
}

fn fragments(
    of: &'static str,
    most: usize,
    separator: &'static str,
) -> impl Strategy<Value = String> {
    let fragment = prop::sample::select(of.split('~').collect::<Vec<_>>());
    prop::collection::vec(fragment, 0..most).prop_map(move |parts| parts.join(separator))
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn no_text_panics_the_assembler(text in fragments(
        "\n~\n~ ~ ~,~;~{~}~(~)~\"~'~\\~#~##~$~:~=~+=~-~<<~/~/*~*/~é~.~1~1f~0x~99999999999~a~F~$m0~$a0:1~\
         #define F~#if ~#else~#endif~defined~.macro a ~.endm~.rept ~.irp ~.endr~.if ~.ifc ~.endif~\
         .set a,~.align ~.fill ~.space ~.ascii ~.int ~.half ~.section ~add ~ld64 ~rpt ~ldconst ~nop",
        12,
        "",
    )) {
        if let Err(error) = Assembler::new(Target::Mk2).text("soup.S", text).assemble() {
            prop_assert!(!error.cause().is_empty());
        }
    }

    #[test]
    fn no_program_panics_a_tile(is_worker: bool, text in fragments(
        "setzi $m1, FIRST~setzi $m2, SECOND~setzi $m1, main~add $m1, $m1, -4~ldconst $m2, -1~zero $m1~\
         mov $m1, $sp~mov $m2, $mworker_base~ld32 $m2, $m1, 0~st32 $m2, $m1, $m2, 0~br $m1~br $lr~\
         ld128step $a12:15, $m1, $m2+=, $m2~ld32step $m14, $m2, $mzero+=, -128~brnzdec $mzero, main~\
         tapack $m2:3, $m1, $m2, $m1~ld2xst64pace $a0:3, $azeros, $m2:3+=, $m1, 63~exitz $m1~\
         ldd16a64 $azeros, $m1++, $m2, $mzero@~runall $m1, $m2, 65535~run $m1, $m2, 65535~sync 1~\
         put $CCCSLOAD, $m1~ld128putcs 63~f32v4tof16 $azeros, $a12:15~mov $a0:1, $a2:3~\
         f16v4mul $a2:3, $a7:BU, $a0:1~.align 8; {rpt $m2, 0; fnop}; {nop; not $a0, $a0}",
        14,
        "\n",
    )) {
        let program = assembler(&format!("main:\n{text}")).assemble().unwrap();
        let entry = program.symbol("main").unwrap();
        let call = if is_worker { Call::on_all_workers(entry, 0) } else { Call::supervisor(entry) };
        let mut tile = Tile::new(Target::Mk2);
        tile.load(&program).unwrap();
        let outcome = tile.call(&call, &Options::new().cycle_budget(500).profile(true));
        prop_assert!(matches!(outcome, Ok(_) | Err(Error::Fault(_))));
    }
}
