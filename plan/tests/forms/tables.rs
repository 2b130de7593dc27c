//! Delimited text: columns, titles and groups.

use super::*;

#[test]
fn columns_are_chosen_by_name_or_number() {
    let table = "who,a,b,note\nann,1,2,\"x, y\"\nbob,,3,\ncy,,,z\n";
    for mark in [",", ";", "\t", "|", "::"] {
        let table = table.replace(',', mark);
        let (_, body) = table.split_once('\n').unwrap();
        for choice in ["a,b", "A-B", "2-3", "2,b"] {
            assert_reads(&columns(choice), &table, "1 2|3|");
            assert_reads(
                &columns(choice),
                &format!("Orders, March\n{table}"),
                "1 2|3|",
            );
        }
        assert_reads(&columns("3,2"), body, "2 1|3|");
        assert_reads(&columns("b"), &table.repeat(2), "2|3||2|3|");
        assert_reads(&plain().ignore_columns(["who", "note"]), &table, "1 2|3|");
    }
    assert_reads(&columns("item"), "# user item\n4  5\n6\t7\n", "5|7");
    assert_reads(&columns("2-"), "user,items\n9,1,2,3\n8,4\n", "1 2 3|4");
    assert_reads(&plain().header(true), "0,1\n5,6\n", "5 6");
    let skipped = read(&plain().skip_lines(3), "2024\n\n3 4 x\n5 6\n").unwrap();
    assert_eq!(
        (skipped.ids(), skipped.location(0).line),
        (&[5, 6][..], Some(4))
    );
}

#[test]
fn a_cell_may_hold_a_list() {
    for cell in [
        "1 20 3",
        "\"1,20,3\"",
        "1;20;3",
        "1|20|3",
        "\"[1, 20, 3]\"",
        "\"{1,20,3}\"",
        "\"['1', '20', '3']\"",
        "\"[ 1 20\n  3]\"",
    ] {
        assert_reads(
            &columns("ids"),
            &format!("n,ids\n7,{cell}\n8,[]\n9,4\n"),
            "1 20 3||4",
        );
    }
    assert_reads(&columns("ids"), "ids\n1,2\n3\n", "1 2|3");
    assert_reads(&columns("ids"), "ids\n1 2\n\"\"\n3\n", "1 2||3");
    assert_reads(
        &columns("2").list_separator(b'^'),
        "5\t1^2\n6\t3\n",
        "1 2|3",
    );

    let thousands = "n;id\n1;7\n2;1,234\n";
    assert_refused(
        &columns("id"),
        thousands,
        &["line 3", "1,234", "--list-separator ','"],
    );
    assert_reads(&columns("id").list_separator(b','), thousands, "7|1 234");
    assert_reads(
        &columns("id"),
        &format!("{thousands}3;5,6\n"),
        "7|1 234|5 6",
    );
}

#[test]
fn a_table_that_could_be_misread_names_the_line_and_the_flag() {
    let table = "user,item\r\n\r\n1,2\r\n3,4\r\n";
    assert_refused(&plain(), table, &["line 1", "`user`, `item`", "--columns"]);
    assert_refused(&plain(), "user item\n1 2\n3 4\n", &["line 1", "--columns"]);
    assert_refused(&columns("itme"), table, &["line 1", "`itme`", "`item`"]);
    assert_refused(&columns("3"), table, &["no column 3"]);
    assert_refused(&columns("0"), table, &["from 1"]);
    assert_refused(&columns("2,item"), table, &["twice"]);
    assert_refused(&columns("a"), "a,a\n1,2\n", &["both called"]);
    assert_refused(&columns("item").rows(4), table, &["line 4", "id 4"]);
    for (line, cause) in [
        ("5,6,7", "3 columns"),
        ("5", "cut short"),
        ("5,x", "`x`"),
        ("\"5,6\n7,8", "quote"),
    ] {
        assert_refused(
            &columns("item"),
            format!("{table}{line}\r\n"),
            &["line 5", cause],
        );
    }
    assert_refused(
        &columns("1"),
        "1\t\"a\n2\tb\"\n3\tc\n",
        &["line 1", "quote"],
    );
    assert_refused(&plain(), "7\t1 2\n8\t3 4 5\n", &["line 1", "--columns"]);
    assert_refused(&columns("2"), "1,x\n2,5\n3,6\n", &["line 1", "`x`"]);
    assert_refused(&plain(), "1 x 2\n3 4\n", &["line 1", "`x`"]);
}

#[test]
fn one_odd_line_in_a_table_is_noticed() {
    let table = "a,1,2\n".repeat(20);
    assert_refused(
        &columns("2-3"),
        format!("{table}a,7,1,2\n"),
        &["line 21", "4 columns"],
    );
    assert_refused(
        &columns("2-3"),
        format!("{table}a,1"),
        &["line 21", "cut short"],
    );
    assert_doubted(&columns("2-3"), &format!("{table}Total,20,40\n"), "line 21");
    assert_doubted(&columns("x"), &format!("n,x,y\n,,kg\n{table}"), "line 2");
}

#[test]
fn a_title_is_left_out_and_reported() {
    for title in [
        "Baskets of March 2024",
        "# made by a script",
        "ids",
        "Export, with a comma\n",
    ] {
        for body in [
            "1 2 3\n4\n",
            "[1,2,3]\n[4]\n",
            "1;2;3\n4;;\n",
            "1 -1 2 3 -1 -2\n4 -1 -2\n",
        ] {
            let log = read(&plain(), format!("{title}\n{body}")).unwrap();
            assert_eq!(rows(&log), "1 2 3|4", "{title} {body}");
            assert!(
                title.starts_with('#')
                    || log
                        .doubts()
                        .any(|it| it.contains("line 1: taken for a title"))
            );
        }
    }
    assert_refused(&plain().rows(4), "Title\n\n1\n4\n", &["line 4"]);
    assert_refused(&plain().format(LogFormat::Plain), "Title\n1\n", &["line 1"]);
}

#[test]
fn a_leading_user_id_is_noticed() {
    let text = String::from_iter((1..=9).map(|user| format!("{user} 5 {}\n", user % 2)));
    assert_doubted(&plain(), &text, "--ignore-columns 1");
    assert_doubted(&plain().ids(Ids::Keys), &text, "--ignore-columns 1");
    assert_reads(
        &plain().ignore_columns(["1"]),
        &text,
        &format!("{}5 1", "5 1|5 0|".repeat(4)),
    );
    assert_eq!(read(&columns("1-"), &text).unwrap().doubts().count(), 0);
    assert_doubted(
        &plain(),
        &format!("0,1,2\n{}", "7,8,9\n".repeat(9)),
        "--header",
    );
}

#[test]
fn events_are_grouped_wherever_they_are() {
    let events = "user,day,item\n1,23,5\n12,3,6\n1,23,5\n1,24,7\n12,3,8\n";
    assert_reads(&columns("item").group_by(["user"]), events, "5 5 7|6 8");
    assert_reads(&columns("3").group_by(["1-2"]), events, "5 5|6 8|7");
    assert_reads(&plain().group_by(["1"]), "a 1\nb 2\na 3\n", "1 3|2");

    let by_user = columns("item").group_by(["user"]);
    assert_eq!(read(&by_user, events).unwrap().location(1).line, Some(3));
    assert_refused(&by_user.clone().rows(8), events, &["line 6", "id 8"]);
    assert_refused(
        &by_user,
        format!("{events},1,2\n"),
        &["line 7", "--group-by"],
    );
    assert_refused(&plain().group_by(["user"]), events, &["--columns"]);
    assert_refused(
        &plain().group_by(["1"]),
        "1,2,3\n1,5,6\n2,8,9\n",
        &["--columns"],
    );
}

#[test]
fn grouping_equals_a_plain_reference() {
    for seed in 0..20 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (mut text, mut groups) = (String::from("g,id\n"), Vec::<(u8, Vec<u32>)>::new());
        for _ in 0..300 {
            let (group, id) = (random.random_range(0..40), random.random::<u32>());
            text += &format!("{group},{id}\n");
            match groups.iter_mut().find(|it| it.0 == group) {
                Some((_, ids)) => ids.push(id),
                None => groups.push((group, vec![id])),
            }
        }
        let log = read(&plain().group_by(["g"]), text).unwrap();
        assert!(
            log.iter().eq(groups.iter().map(|it| &it.1[..])),
            "seed {seed}"
        );
    }
}
