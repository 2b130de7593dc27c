//! `tilefeed report`: what it measures, and the page that it draws.

mod support;

use std::fs;

use serde_json::{Value, json};
use support::Desk;

/// One setting of each kind, at one pass.
const BRIEF: &str = "--replicate 0 --cache 0 --width 64 --drives 1 --passes 1";

fn text(desk: &Desk, name: &str) -> String {
    fs::read_to_string(desk.path(name)).unwrap()
}

fn results(desk: &Desk) -> Value {
    serde_json::from_str(&text(desk, "report.json")).unwrap()
}

/// One figure of the first pass of each point.
fn column(results: &Value, name: &str) -> Vec<f64> {
    let points = results["points"].as_array().unwrap().iter();
    points
        .map(|point| point["passes"][0][name].as_f64().unwrap())
        .collect()
}

/// The page for the kept results, once `edit` has changed them.
fn redrawn(desk: &Desk, edit: impl FnOnce(&mut Value)) -> String {
    let mut edited = results(desk);
    edit(&mut edited);
    desk.write("edited.json", edited.to_string());
    desk.json("report --from edited.json -o again.html");
    text(desk, "again.html")
}

#[test]
fn the_default_sweep_is_drawn_kept_and_redrawn() {
    let desk = Desk::new();
    // Six layouts, and three of them at five more caches, two more widths and two more drives.
    assert_eq!(desk.json("report log")["points"], 33);
    let page = text(&desk, "report.html");
    assert_eq!(page.matches("<svg").count(), 15);
    assert_eq!(page.matches("<tr><td>").count(), 33);
    assert!(page.contains("files on one disk"));
    for stranger in [
        "<script", "http:", "https:", "src=", "href=", "url(", "NaN", "inf",
    ] {
        assert!(!page.contains(stranger), "{stranger}");
    }
    fs::remove_file(desk.path("log")).unwrap();
    assert!(redrawn(&desk, |_| {}) == page);
}

#[test]
fn only_held_out_queries_are_measured() {
    let desk = Desk::new();
    // The first 32 rows fill two planned pages, which the last two queries cut across.
    let page = |first: u32| {
        (0..16)
            .map(|at| format!("{} ", first + 2 * at))
            .collect::<String>()
            + "\n"
    };
    let planned = (page(0) + &page(1)).repeat(4);
    desk.write("log", planned.clone() + "0 1\n0 2 4 1\n");
    desk.write("train", planned);
    desk.write("test", "0 1\n0 2 4 1\n9 9\n");
    for logs in ["log", "train --test test --queries 2"] {
        desk.json(&format!("report {logs} {BRIEF}"));
        let results = results(&desk);
        assert_eq!(results["workload"]["planned_queries"], 8);
        assert_eq!(column(&results, "page_reads_per_query"), [1.0, 2.0]);
        assert_eq!(column(&results, "useful_rows_per_read"), [3.0, 1.5]);
        assert_eq!(
            results["points"][1]["reads_by_useful_rows"],
            json!([3, 0, 1])
        );
        let (raw, effective) = ("raw_bytes_per_second", "effective_bytes_per_second");
        let share = column(&results, effective)[0] / column(&results, raw)[0];
        assert!((share - 3.0 / 16.0).abs() < 1e-9, "{share}");
    }
}

#[test]
fn a_cache_is_warm_but_has_not_seen_the_held_out_queries() {
    let desk = Desk::new();
    desk.write("log", "1 2\n1 2\n1 2\n1 2\n1 99\n");
    desk.json("report log --replicate 0 --cache 2 --width 64 --drives 1 --passes 2");
    let passes = &results(&desk)["points"][0]["passes"];
    assert_eq!([&passes[0]["hit_rate"], &passes[1]["hit_rate"]], [0.5, 0.5]);
}

#[test]
fn named_drives_are_swept_and_may_be_used_again() {
    let desk = Desk::new();
    for set in ["stripe:a,b,c", "stripe:a,b,c", "mirror:x,y,z"] {
        desk.json(&format!(
            "report log --replicate 0 --cache 0 --width 64 --passes 1 --store {set}"
        ));
        let results = results(&desk);
        let points = results["points"].as_array().unwrap().iter();
        let drives = Vec::from_iter(points.map(|point| &point["setting"]["drives"]));
        assert_eq!(drives, [1, 1, 2, 2, 3, 3]);
        assert_eq!(results["machine"]["striped"], set.starts_with("stripe"));
    }
}

#[test]
fn the_page_escapes_names_and_owns_up_to_buffered_io() {
    let desk = Desk::new();
    fs::rename(desk.path("log"), desk.path("<b>&\"log")).unwrap();
    desk.json(&format!("report <b>&\"log {BRIEF}"));
    assert!(text(&desk, "report.html").contains("<h1>&lt;b&gt;&amp;&quot;log</h1>"));

    let page = redrawn(&desk, |results| {
        for name in [
            "/version",
            "/effort",
            "/workload/log",
            "/workload/test_log",
            "/machine/io",
        ] {
            *results.pointer_mut(name).unwrap() = json!("<script>");
        }
        results["machine"]["fallbacks"] = json!(["<script>"]);
        results["machine"]["drives"] = json!(["<script>"]);
        results["machine"]["direct"] = json!(false);
    });
    assert!(!page.contains("<script") && page.contains("I/O was buffered"));
    let page = redrawn(&desk, |results| results["machine"]["direct"] = json!(true));
    assert!(!page.contains("I/O was buffered") && !page.contains("files on one disk"));
}

#[test]
fn the_headline_compares_medians_and_says_when_passes_overlap() {
    let desk = Desk::new();
    desk.json(&format!("report log {BRIEF}"));
    let headline = |throughputs: [[u32; 3]; 2]| {
        redrawn(&desk, |results| {
            for (at, throughputs) in throughputs.into_iter().enumerate() {
                let passes = &mut results["points"][at]["passes"];
                *passes = Value::from_iter(throughputs.map(|throughput| {
                    let mut pass = passes[0].clone();
                    pass["queries_per_second"] = json!(throughput);
                    pass
                }));
            }
        })
    };
    let steady = headline([[101, 99, 100], [150, 149, 160]]);
    assert!(steady.contains("Throughput<b>+50%</b>") && !steady.contains("between passes"));
    let noisy = headline([[101, 99, 100], [150, 90, 160]]);
    assert!(noisy.contains("Throughput<b>+50% <small>within the noise"));
    assert!(noisy.contains("between passes at 1 of 2 settings"));
}

#[test]
fn failures_name_their_cause_and_change_nothing() {
    let desk = Desk::packed();
    desk.json(&format!("report log {BRIEF}"));
    let mut hollow = results(&desk);
    hollow["points"][1]["passes"] = json!([]);
    desk.write("hollow.json", hollow.to_string());
    desk.write("later.json", r#"{"tilefeed_report": 2}"#);
    desk.write("queries.json", "1 2\n");
    desk.write("hashes", "1 2\n3 4000000000\n");
    for (args, status, words) in [
        ("-o page.html", 2, "<LOG>"),
        ("log --from report.json", 2, "cannot be used with"),
        ("--from report.json --batch 4", 2, "cannot be used with"),
        ("log --width 0", 2, "--width"),
        ("log -o page.json", 1, "NAME.html"),
        ("log -o nowhere/page.html", 1, "no folder"),
        ("queries.json -o queries.html", 1, "would replace the input"),
        ("queries.json", 1, "0 to measure"),
        ("log --holdout 1", 1, "0 ids to plan from"),
        ("log --rows 50", 1, "log, line 1: id 99"),
        ("hashes", 1, "map them to row numbers"),
        ("log --store store", 1, "--force"),
        ("log --store mirror:a,b --drives 1,3", 1, "names 2"),
        ("--from log", 1, "not JSON"),
        ("--from later.json", 1, "format 2"),
        ("--from hollow.json", 1, "measurements are missing"),
        (
            "--from report.json -o report.json",
            1,
            "would replace the input",
        ),
    ] {
        desk.refuses(&format!("report {args}"), status, words);
    }
}
