//! Placement files, and counting reads against them.

use std::fs;

use tilefeed_plan::{Placement, QueryLog, evaluate};

/// Pages 0 to 2 are homes. Page 3 copies rows 0 and 2.
fn example(pinned: &[u32]) -> Placement {
    Placement::from_copies([&[0, 3][..], &[0], &[1, 3], &[1], &[2]], pinned.to_vec()).unwrap()
}

fn file(rows: u64, copies: u64, words: &[i32]) -> Vec<u8> {
    let header = [rows, copies].into_iter().flat_map(u64::to_le_bytes);
    header
        .chain(words.iter().flat_map(|word| word.to_le_bytes()))
        .collect()
}

#[test]
fn the_file_has_maxembeds_layout() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("plan.bin");
    let placement = example(&[4, 1, 4]);
    placement.write(&path).unwrap();

    let words = [
        [0, 2, 3, 5, 6].as_slice(),
        &[2, 1, 2, 1, 1],
        &[0, 3, 0, 1, 3, 1, 2],
    ]
    .concat();
    assert_eq!(fs::read(&path).unwrap(), file(5, 7, &words));
    assert_eq!(
        fs::read(folder.path().join("plan.bin.pinned")).unwrap(),
        b"1\n4\n"
    );
    assert_eq!(Placement::read(&path).unwrap(), placement);
    assert_eq!((placement.pages(), placement.home_pages()), (4, 3));
    assert_eq!((placement.replicas(), placement.widest_page()), (2, 2));
}

#[test]
fn writing_leaves_no_stale_or_partial_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("plan");
    example(&[1]).write(&path).unwrap();
    example(&[]).write(&path).unwrap();
    assert_eq!(Placement::read(&path).unwrap(), example(&[]));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

    fs::create_dir(folder.path().join("plan.pinned")).unwrap();
    let before = fs::read(&path).unwrap();
    let error = Placement::from_copies([[0]], [0])
        .unwrap()
        .write(&path)
        .unwrap_err();
    assert!(error.to_string().contains("plan.pinned"), "{error}");
    assert_eq!(fs::read(&path).unwrap(), before);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

#[test]
fn damaged_files_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("plan");
    for (bytes, cause) in [
        (b"0 1\n".to_vec(), "too few"),
        (b"0 1 2 3 4 5 6 7 8 9\n".to_vec(), "not a placement"),
        (file(0, 0, &[]), "no rows"),
        (file(1 << 30, 1, &[0, 1, 0]), "cut short"),
        (file(1, 1, &[0, 1, 0, 0]), "need 28 bytes"),
        (file(1, 1, &[0, 0, 0]), "row 0 is on no page"),
        (file(1, 1, &[-1, 1, 0]), "row 0 claims"),
        (file(2, 2, &[0, 0, 2, 2, 0, 1]), "row 1 claims"),
        (file(1, 2, &[0, 2, 1, 1]), "page 1 twice"),
        (file(1, 1, &[0, 1, i32::MAX]), "page 2147483647"),
        (file(1, 1, &[0, 1, -1]), "page 4294967295"),
    ] {
        fs::write(&path, bytes).unwrap();
        let message = Placement::read(&path).unwrap_err().to_string();
        assert!(
            message.contains(cause) && message.contains("plan: "),
            "{message}"
        );
    }

    example(&[]).write(&path).unwrap();
    fs::write(folder.path().join("plan.pinned"), "1\n5\n").unwrap();
    let message = Placement::read(&path).unwrap_err().to_string();
    assert!(message.contains("plan.pinned, line 2: id 5"), "{message}");
}

#[test]
fn replicas_are_sorted_and_the_home_stays_first() {
    let placement = Placement::from_copies([[1, 3, 2], [0, 2, 3]], []).unwrap();
    assert_eq!(placement.copies(0), [1, 2, 3]);
    assert!(Placement::from_copies([[0]], [1]).is_err());
}

#[test]
fn reads_are_counted_with_replicas_batches_and_pinned_rows() {
    let log = QueryLog::from_queries([&[0, 2, 0][..], &[], &[1, 2], &[4]]);
    let reads = |pinned, batch| evaluate(&example(pinned), &log, batch).unwrap().page_reads;
    assert_eq!(
        [reads(&[], 1), reads(&[], 3), reads(&[], usize::MAX)],
        [4, 3, 3]
    );

    let pinned = evaluate(&example(&[1, 4]), &log, 1).unwrap();
    assert_eq!((pinned.rows_read, pinned.rows_pinned), (3, 2));
    assert_eq!((pinned.queries, pinned.page_reads_per_query), (4, 0.5));

    assert!(evaluate(&example(&[]), &log, 0).is_err());
    let error = evaluate(&example(&[]), &QueryLog::from_queries([[0], [5]]), 1).unwrap_err();
    assert_eq!(
        error.to_string(),
        "query 1: id 5 is out of range for 5 rows"
    );
}

#[test]
fn shrinking_drops_the_last_replica_pages_and_no_home() {
    // Three home pages, where two would do.
    let full: [&[u32]; 4] = [&[0, 3, 4], &[0], &[1, 3], &[2, 4]];
    let shrink = |share| Placement::from_copies(full, [1]).unwrap().shrink(share);
    let expected: [(f64, [&[u32]; 4]); 3] = [
        (0.0, [&[0], &[0], &[1], &[2]]),
        (1.0, [&[0, 3], &[0], &[1, 3], &[2]]),
        (1e300, full),
    ];
    for (share, rows) in expected {
        assert_eq!(
            shrink(share).unwrap(),
            Placement::from_copies(rows, [1]).unwrap()
        );
    }
    assert!(shrink(-0.1).is_err() && shrink(f64::NAN).is_err());
}
