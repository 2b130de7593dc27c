//! Ids that are not row numbers: hashes, keys and names.

use super::*;

/// A label, a count, and two columns of hashes, some empty and one all digits.
const CLICKS: &str = "0\t-1\t0000001f\t0000001f\n1\t\t\t00000100\n0\t3\t000000ab\t\n";

#[test]
fn hashes_are_folded_into_the_rows_of_their_column() {
    let hashes = |choice| columns(choice).hex(true).ids(Ids::Hashes);
    assert_reads(&hashes("4").rows(100), CLICKS, "31|56|");
    assert_reads(
        &hashes("3-4").rows(20).id_space(IdSpace::Shared),
        CLICKS,
        "11 11|16|11",
    );
    assert_reads(
        &hashes("3-4").rows(21).id_space(IdSpace::Column),
        CLICKS,
        "1 11|16|1",
    );
    assert_reads(&hashes("3-").column_rows([100, 7]), CLICKS, "31 103|104|71");
    assert_reads(
        &hashes("3-4").column_rows([10]),
        &format!("label\tI1\tC1\tC2\n{CLICKS}"),
        "1 11|16|1",
    );
    assert_reads(&plain().column_rows([5]), "4,4\n,0\n", "4 9|5");

    assert_refused(
        &plain(),
        CLICKS,
        &["line 1", "--columns 3-4 --hex --ids hashes"],
    );
    assert_refused(&plain().hex(true), CLICKS, &["--columns 3-4"]);
    assert_refused(&hashes("3-4").rows(20), CLICKS, &["--id-space column"]);
    assert_refused(&hashes("3"), CLICKS, &["--rows"]);
    assert_refused(
        &hashes("3-4").column_rows([1, 2, 3]),
        CLICKS,
        &["3 sizes for 2"],
    );
    assert_refused(
        &hashes("3-4").column_rows([10]).rows(19),
        CLICKS,
        &["20 rows"],
    );
    assert_refused(
        &plain().column_rows([5]),
        "4,4\n5,0\n",
        &["line 2", "id 5", "column 1"],
    );
}

#[test]
fn keys_have_all_64_bits() {
    let keys = |options: LogOptions, text: &str| {
        let log = read(&options.ids(Ids::Keys), text).unwrap();
        assert_eq!(log.rows(), log.keys().unwrap().len() as u64);
        spelled(&log, |id| format!("{:x}", log.keys().unwrap()[id as usize]))
    };
    let expected = "7 8000000000000005|ffffffffffffffff 7";
    for text in [
        "7 9223372036854775813\n18446744073709551615 7\n",
        "0x7,-9223372036854775803\n0xFFFFFFFFFFFFFFFF,7\n",
        "[7, 9223372036854775813]\n[18446744073709551615, 7]\n",
    ] {
        assert_eq!(keys(plain(), text), expected);
    }
    let parted = columns("3-4").hex(true).id_space(IdSpace::Column);
    assert_eq!(
        keys(parted, CLICKS),
        "1f 10000000000001f|100000000000100|ab"
    );

    for key in [
        "18446744073709551616",
        "9007199254740993.0",
        "-1",
        "[9007199254740993.0]",
    ] {
        assert_refused(&plain().ids(Ids::Keys), key, &["line 1"]);
    }
    assert_refused(&plain().ids(Ids::Keys), "0 9 2 3\n1 8\n5\n", &["MaxEmbed"]);
}

#[test]
fn a_renumbered_log_keeps_its_queries_and_lines() {
    let log = read(&plain(), "1 2\n\n3\n4 2\n").unwrap();
    let even = log.map_ids(|id| (id % 2 == 0).then_some(id * 10));
    assert_eq!((rows(&even).as_str(), even.rows()), ("20||40 20", 41));
    assert_eq!(even.location(2).line, Some(4));
}

#[test]
fn names_have_the_rows_of_their_vocabulary() {
    for file in [
        "tea\r\nwhole milk\r\n jam, red \r\n\r\n",
        "name,row\n\"jam, red\",2\ntea,0\nwhole milk,1\n",
        "Index\titem\n0\ttea\n2\tjam, red\n1\twhole milk\n",
        "{\n \"whole milk\": 1, \"jam, red\": 2,\n \"tea\": 0\n}",
    ] {
        let named = plain().vocabulary(vocabulary(file).unwrap());
        for log in [
            "whole milk ,\"jam, red\"\ntea\n",
            "whole milk;jam, red\ntea;\n",
            "item1;item2\nwhole milk;jam, red\ntea;\n",
            "[\"whole milk\", \"jam, red\"]\n[\"tea\"]\n",
            "['whole milk', 'jam, red']\n['tea']\n",
        ] {
            assert_reads(&named, log, "1 2|0");
        }
        assert_reads(
            &named.clone().columns(["b"]).list_separator(b'|'),
            "a,b\n1,tea|whole milk\n",
            "0 1",
        );
        assert_refused(
            &named,
            "tea\nTea\n",
            &["line 2", "`Tea`", "`tea`", "--skip-unknown"],
        );
        assert_refused(&named, "tae\ntea\n", &["line 1", "--skip-lines 1"]);
        assert_refused(&named.clone().rows(2), "tea\n", &["3 rows", "has 2"]);
        let log = assert_doubted(&named.skip_unknown(true), "tea,egg\negg\n", "2 of 3");
        assert_eq!(rows(&log), "0|");
    }
    for (file, cause) in [
        ("a\n\nb\n", "line 2"),
        ("a\nb\na\n", "row 0 and row 2"),
        ("name,row\na,x\n", "line 2"),
        ("", "empty"),
    ] {
        let message = vocabulary(file).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn names_are_numbered_only_on_request() {
    let (text, open) = (
        "tea,\"12\"\" pie\"\nNA\n\"a\tb\",tea\n",
        plain().ids(Ids::RowsOrNames),
    );
    assert_refused(&plain(), text, &["line 1", "`tea`", "--vocabulary"]);
    assert_reads(&open, text, "0 1|2|3 0");
    assert_reads(&open, "5 6\n7\n", "5 6|7");
    assert_reads(
        &open,
        &format!("{}100\n", "a b,c\nc\n".repeat(3)),
        "0 1|1|0 1|1|0 1|1|2",
    );
    assert_reads(
        &plain().ids(Ids::Names),
        "70 -1 8 -1 -2\n8 -1 -2\n",
        "0 1|1",
    );
    assert_refused(&open, "5 6\n7 z\n", &["line 2", "`z`"]);

    let (log, file) = (
        read(&open, text).unwrap(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    log.vocabulary().unwrap().write(&file).unwrap();
    assert_eq!(Some(&Vocabulary::read(&file).unwrap()), log.vocabulary());

    let parted = columns("3-4").ids(Ids::Names).id_space(IdSpace::Column);
    let log = read(&parted, CLICKS).unwrap();
    assert_eq!(log.vocabulary().unwrap().row("4=0000001f"), Some(1));

    assert_refused(
        &open,
        "first,second\na,b\nb\n",
        &["line 1", "--header", "--no-header"],
    );
    assert_refused(&open, "a b\nb\nb a\n", &["--delimiter ' '"]);
    assert_refused(
        &open,
        "ann,tea\nann,jam\nbob,tea\n",
        &["--columns", "--group-by"],
    );
    assert_doubted(
        &open.columns(["b"]),
        "a,b\n1,x|y\n2,y|z\n",
        "--list-separator '|'",
    );
}
