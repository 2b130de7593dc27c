//! MaxEmbed's five programs: their files, their output, and the faults that they must not have.

mod support;

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;
use support::Desk;
use tilefeed::plan::{Placement, QueryLog, evaluate};

/// Writes `NAME` as a text log with a header, its ids counted from `base`.
fn write_log(desk: &Desk, name: &str, base: u32, rows: u64, queries: &[Vec<u32>]) {
    let ids: usize = queries.iter().map(Vec::len).sum();
    let mut text = format!("{base} {rows} {} {ids}\n", queries.len());
    for query in queries {
        text.extend(query.iter().map(|id| format!("{} ", base + id)));
        text.push('\n');
    }
    desk.write(name, text);
}

/// Queries over 1,200 rows in overlapping runs, scattered so that id order is no help.
fn overlapping() -> Vec<Vec<u32>> {
    let query = |at: u32| {
        (0..6)
            .map(|step| (at * 7 + step * step) * 331 % 1200)
            .collect()
    };
    (0..1200).map(query).collect()
}

fn planned() -> Desk {
    let desk = Desk::new();
    write_log(&desk, "text", 0, 1200, &overlapping());
    desk.json("maxembed partition_step 16 text homes 0");
    desk
}

/// The placement `pages` has rows 0 to 99 in order, ten to a page.
fn paged(desk: Desk) -> Desk {
    let placement = Placement::from_copies((0..100).map(|row| [row / 10]), []).unwrap();
    placement.write(desk.path("pages")).unwrap();
    desk
}

fn read(desk: &Desk, name: &str) -> Vec<u8> {
    fs::read(desk.path(name)).unwrap()
}

fn placement(desk: &Desk, name: &str) -> Placement {
    Placement::read(desk.path(name)).unwrap()
}

fn homes(placement: &Placement) -> Vec<u32> {
    (0..placement.rows())
        .map(|row| placement.copies(row)[0])
        .collect()
}

fn binary(words: &[u64], ids: &[u32]) -> Vec<u8> {
    let words = words.iter().flat_map(|word| word.to_le_bytes());
    words
        .chain(ids.iter().flat_map(|id| id.to_le_bytes()))
        .collect()
}

#[test]
fn trans_query_keeps_repeats_empty_queries_and_ids_after_a_tab() {
    let desk = Desk::new();
    desk.write("text", "0 9 3 5\n3\t8 3\n\n1\t\t2\n");
    desk.json("maxembed trans_query text bin");
    assert_eq!(
        read(&desk, "bin"),
        binary(&[3, 9, 0, 3, 3, 5], &[3, 8, 3, 1, 2])
    );
}

#[test]
fn trans_query_subtracts_the_base() {
    let desk = Desk::new();
    desk.write("text", "1 3 1 2\n1 3\n");
    desk.json("maxembed trans_query text bin");
    assert_eq!(read(&desk, "bin"), binary(&[1, 3, 0, 2], &[0, 2]));
}

#[test]
fn a_partition_is_the_same_on_every_run_and_from_every_form() {
    let desk = planned();
    write_log(&desk, "based", 5, 1200, &overlapping());
    desk.json("maxembed trans_query based bin");
    for how in ["text again 0", "based again 0", "bin again -1"] {
        desk.json(&format!("maxembed partition_step 16 {how}"));
        assert!(read(&desk, "again") == read(&desk, "homes"), "{how}");
    }
}

#[test]
fn a_log_with_no_pair_of_ids_is_partitioned() {
    let desk = Desk::new();
    for text in ["0 5 3 2\n4\n\n1\n", "0 5 0 0\n"] {
        desk.write("text", text);
        desk.json("maxembed partition_step 2 text homes 0");
        let mut pages = homes(&placement(&desk, "homes"));
        pages.sort_unstable();
        assert_eq!(pages, [0, 0, 1, 1, 2]);
    }
}

#[test]
fn replicas_come_from_a_text_log_as_from_a_binary_one() {
    let desk = planned();
    desk.json("maxembed trans_query text bin");
    let added = desk.json("maxembed replication_step homes text 0.4 16 from-text");
    desk.json("maxembed replication_step homes bin 0.4 16 from-bin");
    assert_eq!(added["replica_pages"], 30);
    assert!(read(&desk, "from-text") == read(&desk, "from-bin"));
    assert_eq!(
        homes(&placement(&desk, "from-text")),
        homes(&placement(&desk, "homes"))
    );
    let reads = |name| desk.json(&format!("eval {name} text"))["page_reads"].as_u64();
    assert!(reads("from-text") < reads("homes"));
}

#[test]
fn shrinking_loses_no_row() {
    let desk = planned();
    desk.json("maxembed replication_step homes text 0.4 16 full");
    assert_eq!(
        desk.json("maxembed shrink_replication full half 0.2")["replica_pages"],
        15
    );
    desk.json("maxembed shrink_replication full none 0");
    assert!(read(&desk, "none") == read(&desk, "homes"));

    // MaxEmbed's partitions leave slots free, and so have more pages than their rows would fill.
    let loose = Placement::from_copies([&[0, 3][..], &[0], &[1, 3], &[2]], []).unwrap();
    loose.write(desk.path("loose")).unwrap();
    desk.json("maxembed shrink_replication loose none 0");
    let expected = Placement::from_copies([[0], [0], [1], [2]], []).unwrap();
    assert_eq!(placement(&desk, "none"), expected);
}

#[test]
fn the_client_ends_with_eight_numbers_and_lists_its_reads() {
    let desk = paged(Desk::new());
    desk.write("queries", "1 2 3 2 40\n50 51\n");
    let output =
        desk.run("maxembed client queries pages -b 1 -d 64 -c 0 -t 0 --delay 2000 -o reads");
    let stdout = String::from_utf8(output.stdout).unwrap();
    let columns = stdout
        .lines()
        .last()
        .unwrap()
        .split(',')
        .map(|it| it.parse().unwrap());
    let [raw, effective, queries, overall, prepare, calc, ssd, model]: [f64; 8] =
        Vec::from_iter(columns).try_into().unwrap();

    // Two queries take three reads of 4 KiB, for six rows of a quarter KiB.
    assert!((raw / queries - 6.0).abs() < 1e-3, "{stdout}");
    assert!((effective / queries - 0.75).abs() < 1e-3, "{stdout}");
    assert!(
        prepare > 0.0 && calc > 0.0 && ssd >= 0.0 && model >= 2000.0,
        "{stdout}"
    );
    assert!(
        (prepare + calc + ssd + model - overall).abs() < 1e-3,
        "{stdout}"
    );
    assert_eq!(read(&desk, "reads"), b"3\n1\n2\n");
}

#[test]
fn the_client_has_maxembeds_defaults_and_long_names() {
    let desk = paged(Desk::new());
    let served = desk.json("maxembed client log pages -t 0");
    assert_eq!(
        (&served["batch"], &served["threads"]),
        (&json!(32), &json!(1))
    );
    // Five distinct rows of 128 bytes, on four pages.
    assert_eq!(served["effective_share"], 5.0 * 128.0 / (4.0 * 4096.0));
    assert!(served["mean_us"]["model"].as_f64().unwrap() >= 150.0);

    let served = desk.json(
        "maxembed client log pages --batch_size 1 --num_threads 2 --embedding_dim 8 --delay 0 \
         --time 0.2 --cache_ratio 2 --ssd_num 3 --output_csv reads",
    );
    assert!(served["queries"].as_u64().unwrap() > 10);
    assert!(served["hit_rate"].as_f64().unwrap() > 0.5);
    assert_eq!(served["drives"].as_array().unwrap().len(), 3);
    let lines = read(&desk, "reads")
        .iter()
        .filter(|&&byte| byte == b'\n')
        .count();
    assert_eq!(served["page_reads"], lines);
}

#[test]
fn a_batch_may_have_more_than_4096_ids() {
    let desk = Desk::new();
    write_log(&desk, "text", 0, 9000, &[(0..9000).rev().collect()]);
    let placement = Placement::from_copies((0..9000).map(|row| [row % 300]), []).unwrap();
    placement.write(desk.path("pages")).unwrap();
    let served = desk.json("maxembed client text pages -t 0");
    assert_eq!(
        (&served["rows_compared"], &served["page_reads"]),
        (&json!(9000), &json!(300))
    );
}

#[test]
fn the_client_serves_a_real_store_as_it_is_and_checks_what_it_reads() {
    let desk = paged(Desk::packed());
    let before = read(&desk, "store");
    let client = "maxembed client log pages -t 0 --store store";
    assert_eq!(
        desk.json(client)["effective_share"],
        256.0 / 4096.0 * 5.0 / 4.0
    );
    assert!(read(&desk, "store") == before);
    desk.refuses(&format!("{client} -d 32"), 1, "rows of 64 values");

    let row = 40_f32.to_le_bytes().repeat(64);
    let at = before.windows(row.len()).position(|it| it == row).unwrap();
    let file = fs::File::options().write(true).open(desk.path("store"));
    file.unwrap().write_all_at(b"!", at as u64).unwrap();
    desk.refuses(&format!("{client} -o reads"), 1, "row 40");
    assert_eq!(desk.json(&format!("{client} --force"))["rows_compared"], 30);
}

#[test]
fn named_drives_are_packed_again_for_each_run() {
    let desk = paged(Desk::new());
    for (how, drives) in [
        ("mirror:a,b", 2),
        ("mirror:a,b -s 1 -d 8", 1),
        ("mirror:a,b,c", 3),
        ("stripe:x,y", 2),
        ("stripe:x,y -d 8", 2),
    ] {
        let served = desk.json(&format!("maxembed client log pages -t 0 --store {how}"));
        assert_eq!(served["drives"].as_array().unwrap().len(), drives, "{how}");
        assert_eq!(served["rows_compared"], 30, "{how}");
    }
}

#[test]
fn failures_name_their_cause_and_change_nothing() {
    let desk = paged(Desk::packed());
    desk.json("pack table.npy -o stripe:s1,s2");
    desk.write("short", "0 100 3 6\n1 2\n3 4\n");
    desk.write("stray", "0 4 1 2\n1 9\n");
    desk.write("far", "1 2\n3 100\n");
    desk.write("empty", "");
    desk.write("notes", "somebody's only copy");
    for (args, status, words) in [
        (
            "trans_query short out",
            1,
            "line 1: the header `base C N Q` does not fit the 2 queries and 4 ids",
        ),
        ("trans_query stray out", 1, "from 1 to 9"),
        ("trans_query log log", 1, "would replace the input"),
        ("partition_step 0 log out 0", 2, "CNT_PER_PART"),
        ("partition_step 4 log out yes", 2, "BINARY_GRAPH"),
        ("partition_step 4 empty out 0", 1, "no rows"),
        (
            "replication_step pages log 0.2 8 out",
            1,
            "a page of 10 rows",
        ),
        (
            "replication_step pages far 0.2 10 out",
            1,
            "far, line 2: id 100",
        ),
        (
            "replication_step log pages 0.2 10 out",
            1,
            "not a placement",
        ),
        ("shrink_replication pages out -0.1", 2, "expected a number"),
        (
            "shrink_replication pages pages 0",
            1,
            "would replace the input",
        ),
        ("client far pages -t 0", 1, "far, line 2: id 100"),
        ("client empty pages -t 0", 1, "no queries"),
        ("client log pages -t 0 -d 128", 1, "a page holds 8"),
        (
            "client log pages -t 0 -o pages",
            1,
            "would replace the input",
        ),
        (
            "client log pages -t 0 -o new --store ./new",
            1,
            "would replace the store",
        ),
        (
            "client log pages -t 0 --store log --force",
            1,
            "would replace the input",
        ),
        ("client log pages -t 0 --store notes", 1, "--force"),
        ("client log pages -t 0 --store s1", 1, "--force"),
        (
            "client log pages -t 0 --store mirror:a,b -s 3",
            1,
            "names 2",
        ),
        (
            "client log pages -t 0 --store stripe:a,b -s 2",
            1,
            "counts mirrors",
        ),
    ] {
        desk.refuses(&format!("maxembed {args}"), status, words);
    }
}

/// `MAXEMBED_BIN` is the folder of MaxEmbed's four offline programs. `MAXEMBED_LOG` may name a
/// log to use in place of a synthetic one.
#[test]
#[ignore = "needs MaxEmbed's programs: set MAXEMBED_BIN"]
fn files_pass_both_ways_with_maxembed() {
    let folder = PathBuf::from(std::env::var_os("MAXEMBED_BIN").expect("MAXEMBED_BIN"));
    let log = match std::env::var_os("MAXEMBED_LOG") {
        Some(path) => QueryLog::read(path, None).unwrap(),
        None => QueryLog::from_queries(overlapping()),
    };
    let desk = Desk::new();
    write_log(
        &desk,
        "text",
        0,
        log.rows(),
        &Vec::from_iter(log.iter().map(Vec::from)),
    );
    // In `args`, `@` stands for the side that runs it.
    let both = |args: &str| {
        desk.json(&format!("maxembed {}", args.replace('@', "ours")));
        let args = args.replace('@', "theirs");
        let (program, args) = args.split_once(' ').unwrap();
        let mut command = Command::new(folder.join(program));
        let output = command
            .args(args.split(' '))
            .current_dir(desk.path(""))
            .output();
        assert!(output.unwrap().status.success(), "{program} {args}");
    };
    let reads = |name: &str| {
        evaluate(&placement(&desk, name), &log, 1)
            .unwrap()
            .page_reads_per_query
    };

    both("trans_query text @.bin");
    assert!(read(&desk, "ours.bin") == read(&desk, "theirs.bin"));
    both("partition_step 16 text @.homes 0");
    both("partition_step 16 ours.bin @.homes 1");
    for first in ["ours", "theirs"] {
        let partition = format!("{first}.homes");
        both(&format!(
            "replication_step {partition} ours.bin 0.8 16 @.full"
        ));
        for second in ["ours", "theirs"] {
            let full = format!("{second}.full");
            assert_eq!(
                homes(&placement(&desk, &full)),
                homes(&placement(&desk, &partition))
            );
            both(&format!("shrink_replication {full} @.less 0.4"));
            assert!(read(&desk, "ours.less") == read(&desk, "theirs.less"));
            let counts = [&partition, "theirs.less", &full].map(reads);
            println!("{first} partitioned, {second} replicated: {counts:.3?} reads a query");
            assert!(counts[2] < counts[0]);

            let served = desk.json("maxembed client theirs.bin theirs.less -d 64 -t 0 --delay 0");
            assert_eq!(served["rows_compared"], log.ids().len());
        }
    }
}

#[test]
fn a_plain_log_may_start_with_a_query_of_four_ids() {
    let desk = Desk::new();
    desk.write("plain", "38 39 47 48\n0 38\n");
    desk.json("maxembed trans_query plain binary");
    desk.json("pack table.npy -o store");
    assert_eq!(desk.json("lookup store binary -o out.npy")["ids"], 6);
}
