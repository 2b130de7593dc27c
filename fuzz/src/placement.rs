//! A placement file, and its list of pinned rows.
//!
//! The input's first byte says whether to make the header fit the file's length, and the list
//! follows `@@`. A placement that is read says what the file does, comes back the same when it is
//! written, can be shrunk and scored, and packs a table whose rows all come back.

use std::fs;
use std::sync::LazyLock;

use tilefeed::Packer;
use tilefeed::plan::{Placement, QueryLog, evaluate};

use crate::flags::cut;
use crate::memory::Memory;
use crate::rows;

const TABLE_ROWS: u16 = 24;
/// Four rows fill a page.
const WIDTH: u16 = 256;

/// Tries one input, and gives `None` if it is refused.
pub fn run(input: &[u8]) -> Option<()> {
    let [how, ref rest @ ..] = *input else {
        return None;
    };
    let (body, pinned) = cut(rest, b"@@");
    let file = match (how & 1, body) {
        // A row count, and then a byte for each word.
        (1, &[rows, ref words @ ..]) => {
            let rows = usize::from(rows).min(words.len() / 2);
            let header = [rows, words.len() - 2 * rows].map(usize::to_le_bytes);
            let words = words
                .iter()
                .flat_map(|&word| i32::from(word.cast_signed()).to_le_bytes());
            header.into_iter().flatten().chain(words).collect()
        }
        _ => body.to_vec(),
    };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("placement");
    fs::write(&path, &file).unwrap();
    if !pinned.is_empty() {
        fs::write(path.with_extension("pinned"), pinned).unwrap();
    }
    let placement = Placement::read(&path).ok()?;
    assert_says(&placement, &file);
    placement.write(&path).unwrap();
    assert_eq!(Placement::read(&path).unwrap(), placement);

    let all = Vec::from_iter(0..placement.rows());
    let log = QueryLog::from_queries([&all[..], &all[all.len() / 2..]]);
    for placement in placement
        .shrink(f64::from(how >> 2) / 16.0)
        .iter()
        .chain([&placement])
    {
        let cost = evaluate(placement, &log, 2).unwrap();
        assert_eq!(cost.rows_read + cost.rows_pinned, all.len() as u64);
        assert!(cost.page_reads <= cost.rows_read);
        assert!(cost.page_reads * u64::from(placement.widest_page()) >= cost.rows_read);
    }
    if how & 2 != 0 {
        assert_packs(&placement);
    }
    Some(())
}

fn assert_says(placement: &Placement, file: &[u8]) {
    let words = Vec::from_iter(
        file[16..]
            .as_chunks()
            .0
            .iter()
            .map(|&it| u32::from_le_bytes(it)),
    );
    let rows = placement.rows() as usize;
    assert_eq!(file[..8], rows.to_le_bytes());
    for (row, (&start, &count)) in (0..).zip(words[..rows].iter().zip(&words[rows..])) {
        let mut pages = words[2 * rows + start as usize..][..count as usize].to_vec();
        pages[1..].sort_unstable();
        assert_eq!(placement.copies(row), pages);
        assert!(pages.iter().all(|&page| page < placement.pages()));
    }
    assert!(placement.pinned().is_sorted_by(|a, b| a < b));
    assert!(placement.pinned().iter().all(|&row| row < placement.rows()));
}

fn assert_packs(placement: &Placement) {
    static FILE: LazyLock<Vec<u8>> = LazyLock::new(|| rows::npy(TABLE_ROWS, WIDTH));
    let memory = Memory::new();
    memory.put("table.npy", FILE.clone());
    let source = tilefeed::Source::open_in(&*memory.storage(), "table.npy".as_ref(), None).unwrap();
    let packer = Packer::new()
        .storage(memory.storage())
        .table(&source, Some(placement));
    let fits = placement.rows() <= TABLE_ROWS.into() && placement.widest_page() <= 4;
    assert_eq!(packer.write("store", |_, _| {}).is_ok(), fits);
    if fits {
        let values = FILE[128..].chunks(4 * usize::from(WIDTH)).map(Vec::from);
        let table = memory.options().open_table("store", None).unwrap();
        rows::assert_holds(&table, &(0..).zip(values).collect());
    }
}
