//! The assembler and the simulator.

use crate::GIB;
use crate::support::Desk;

#[test]
fn assembly() {
    let desk = Desk::new();
    let refuses = |text: &str, words| {
        desk.write("a.S", text);
        desk.stops("sim a.S --entry main", words);
    };
    desk.sparse("a.S", "", 2 * GIB);
    desk.stops("sim a.S --entry main", "larger than 32 MiB");
    refuses(
        &"+".repeat(2 << 20),
        "line has 2097152 bytes; the limit is 1048576",
    );
    refuses(&"a\n".repeat(15 << 20), "the limit is 32 MiB");
    refuses(
        &format!("#define A {}\n", "+".repeat(1 << 19)).repeat(60),
        "the limit is 32 MiB",
    );
    refuses(&"1:".repeat(1 << 18), "the limit is 32 MiB");
    refuses(".rept 1 << 40\nnop\n.endr", "the limit is 32 MiB");
    refuses("#include \"a.S\"", "the limit is 64 files");
    refuses(".macro m\nm\n.endm\nm", "nest more than 100 deep");
    let chain = (0..200).map(|nth| format!("#define M{nth} M{}\n", nth + 1));
    refuses(
        &(chain.collect::<String>() + "M0"),
        "the limit is 100 levels",
    );

    // These take twice as long at each level, and come to nothing.
    let calls = |levels| format!("{}{}\n", "F(".repeat(levels), ")".repeat(levels));
    refuses(
        &format!("#define F(x) x x\n{}", calls(60)),
        "the limit is 16 MiB a line",
    );
    refuses(
        &format!("#define F(x) x x\n{}", calls(12).repeat(9000)),
        "the limit is 512 MiB a file",
    );
    refuses(
        &format!("#define F(x)\nF(\n{}", "++++++++\n".repeat(50_000)),
        "the limit is 16 MiB a line",
    );
    refuses(
        &format!("x = {}1", "-".repeat(100_000)),
        "the limit is 200 terms",
    );
    refuses(
        "x = y\n.rept 60\nx = x + x\n.endr",
        "the limit is 1000 terms and operators",
    );
    refuses(
        ".space 1 << 31",
        "2147483648 more bytes of .text cannot fit a tile",
    );
    desk.write("a.S", "main: br $lr");
    desk.stops(
        "sim a.S --entry main --dump 0x80000:4000000000=out",
        "is not a size within a tile's memory",
    );
}
