//! A packed store, edited and then sealed again.
//!
//! The input chooses one of a few small stores, how many levels of checksums to make right, and a
//! list of edits to its superblock, manifest, sections, pages and log.
//!
//! - With no checksum made right, every row that comes back is the one that was packed.
//! - With any, a scan and lookups agree, a store that verifies serves every row, and an update and
//!   a compaction keep the rows.
//! - All of that holds after a repair too, and a store that a repair calls sound verifies.

use std::ops::Range;
use std::sync::LazyLock;

use arbitrary::{Result, Unstructured};
use tilefeed::plan::Placement;
use tilefeed::{Codec, Keys, Lookup, Mode, Packer, Repairer, Store, Table, Update};

use crate::image::{FIELDS_END, Image, SECTOR};
use crate::memory::Memory;
use crate::rows::{self, Rows};

/// The checkpoint of the side file, in rows and columns.
const CHECKPOINT: (u16, u16) = (40, 64);

struct Sample {
    path: &'static str,
    is_side_file: bool,
    drives: Vec<Image>,
    tables: Vec<Rows>,
}

static SAMPLES: LazyLock<Vec<Sample>> = LazyLock::new(|| {
    let memory = Memory::new();
    let items = rows::source(&memory, "items", CHECKPOINT.0, CHECKPOINT.1);
    let wide = rows::source(&memory, "wide", 2, 1100);
    let [q8, fp8] = [Codec::Q8_0, "e4m3:32:e8m0".parse().unwrap()].map(|it| items.quantised(it));
    let (q8, fp8) = (q8.unwrap().named("q8"), fp8.unwrap().named("fp8"));
    let pages = |copies: u32| {
        (0..36).map(move |row| [row % 3, 3][..1 + usize::from(row < copies)].to_vec())
    };
    let moved = Placement::from_copies(pages(0), []).unwrap();
    let copied = Placement::from_copies(pages(8), [1, 20]).unwrap();
    let keys = Keys::new(&Vec::from_iter((0..40_u64).map(|row| row * row * 1001))).unwrap();
    let with_default = keys.clone().default_row(&[1.0; 64]);
    let side_pages = [vec![1, 20, 39], vec![0, 20]];
    let new = || Packer::new().storage(memory.storage());
    let packers = [
        ("a", new().table(&items, None)),
        ("a", new().table(&items, Some(&moved))),
        ("a", new().table(&items, Some(&copied))),
        ("a", new().keyed_table(&q8, None, &keys)),
        ("a", new().keyed_table(&items, Some(&copied), &with_default)),
        ("a", new().table(&wide, None).table(&fp8, None)),
        ("mirror:a,b", new().table(&items, Some(&copied))),
        (
            "stripe:a,b",
            new().page_bytes(2 * SECTOR).table(&items, Some(&moved)),
        ),
        ("a", new().replicas(&items, &side_pages)),
    ];
    let samples = packers.iter().enumerate().map(|(nth, (path, packer))| {
        packer.write(path, |_, _| {}).unwrap();
        let is_side_file = nth == packers.len() - 1;
        let store = open(&memory, path, is_side_file).unwrap();
        if nth % 3 == 1 {
            let table = store.tables().next().unwrap();
            let update = Update::new(&table, &[0, 40], &[2.0; 128]);
            store.writer().unwrap().commit(&[update]).unwrap();
        }
        let drives = ["a", "b"]
            .into_iter()
            .take(1 + usize::from(path.contains(',')));
        Sample {
            path,
            is_side_file,
            drives: drives.map(|drive| Image(memory.get(drive))).collect(),
            tables: store
                .tables()
                .map(|table| rows::scan(&table).unwrap())
                .collect(),
        }
    });
    samples.collect()
});

fn open(memory: &Memory, path: &str, is_side_file: bool) -> Option<Store> {
    static TABLE: LazyLock<Vec<u8>> = LazyLock::new(|| rows::npy(CHECKPOINT.0, CHECKPOINT.1));
    if !is_side_file {
        return memory.options().open(path).ok();
    }
    memory.put("items.npy", TABLE.clone());
    memory.options().replicas(path).open("items.npy").ok()
}

/// Tries one input, and gives `None` if it is refused.
pub fn run(input: &[u8]) -> Option<()> {
    let [sample, how, ref edits @ ..] = *input else {
        return None;
    };
    let sample = &SAMPLES[usize::from(sample) % SAMPLES.len()];
    let (seals, edits_all_drives, writes) = (how & 3, how & 4 == 0, how & 8 != 0);
    // No one drive of a stripe set has all the pages to seal.
    let seals = seals.min(3 - u8::from(sample.path.starts_with("stripe")));
    let (memory, mut drives) = (Memory::new(), sample.drives.clone());
    let edited = if edits_all_drives { drives.len() } else { 1 };
    for drive in &mut drives[..edited] {
        let (parts, mut edits) = (parts(drive), Unstructured::new(edits));
        while !edits.is_empty() && edit(drive, &parts, &mut edits).is_ok() {}
        // From the top down, each level lets an edit reach further.
        let levels = [
            Image::seal_pages,
            Image::seal_sections,
            Image::seal_superblocks,
        ];
        levels[usize::from(3 - seals)..]
            .iter()
            .for_each(|seal| seal(drive));
    }
    for (name, drive) in ["a", "b"].into_iter().zip(drives) {
        memory.put(name, drive.0);
    }
    if how & 16 != 0 && !sample.is_side_file {
        let repaired = Repairer::new()
            .storage(memory.storage())
            .repair(sample.path, |_, _| {});
        if repaired.is_ok_and(|it| it.left.is_sound()) {
            let store = memory.options().open(sample.path).unwrap();
            assert!(store.verify(|_, _| {}).unwrap().is_sound());
        }
    }
    let Some(store) = open(&memory, sample.path, sample.is_side_file) else {
        assert!(!edits.is_empty(), "a sound store is refused");
        return None;
    };

    let is_sound = store.verify(|_, _| {}).unwrap().is_sound();
    assert!(is_sound || !edits.is_empty());
    for (number, table) in store.tables().enumerate() {
        match seals {
            0 => assert_right_or_refused(&table, &sample.tables[number], is_sound),
            // A sealed edit can make the copies of a row differ.
            _ => assert_routes_agree(
                &table,
                is_sound,
                table.footprint().replicas == 0 && edits_all_drives,
            ),
        }
    }
    if writes && is_sound {
        assert_writing_keeps_rows(&store, &memory, edits_all_drives);
    }
    Some(())
}

/// Where an edit can tell.
fn parts(image: &Image) -> Vec<Range<usize>> {
    let (manifest, log) = (image.manifest().unwrap(), image.log().unwrap());
    let mut parts = vec![0..FIELDS_END, manifest.start..manifest.end + 32];
    for table in image.tables() {
        parts.extend(
            table
                .sections
                .iter()
                .map(|&(_, at)| image.section(at).unwrap()),
        );
        parts.push(table.first_page..table.first_page + SECTOR);
    }
    parts.push(SECTOR..SECTOR + FIELDS_END);
    parts.extend((!log.is_empty()).then_some(log.start..log.start + 48));
    parts
}

fn edit(image: &mut Image, parts: &[Range<usize>], input: &mut Unstructured) -> Result<()> {
    let part = input.choose(parts)?;
    let at = part.start + usize::from(input.arbitrary::<u16>()?) % part.len();
    let kind: u8 = input.arbitrary()?;
    let (width, bytes) = (1 << (kind & 3), &mut image.0);
    let Some(field) = bytes.get_mut(at..at + width) else {
        return Ok(());
    };
    let old = field
        .iter()
        .rfold(0_u64, |number, &byte| number << 8 | u64::from(byte));
    let step = i64::from(input.arbitrary::<i8>()?);
    let new = match (kind >> 2) % 7 {
        0 => old.wrapping_add_signed(step),
        1 => old.wrapping_add_signed(step << 12),
        2 => step.cast_unsigned(),
        3 => 1 << (step & 63),
        4 => input.arbitrary()?,
        5 => {
            let from = at.saturating_add_signed(step.try_into().unwrap());
            let from = from.min(bytes.len() - width);
            bytes.copy_within(from..from + width, at);
            return Ok(());
        }
        _ => {
            let len = bytes
                .len()
                .saturating_add_signed((step << 8).try_into().unwrap());
            bytes.resize(len.clamp(2 * SECTOR, 64 * SECTOR), 0);
            return Ok(());
        }
    };
    field.copy_from_slice(&new.to_le_bytes()[..width]);
    Ok(())
}

fn assert_right_or_refused(table: &Table, packed: &Rows, is_sound: bool) {
    if is_sound {
        return rows::assert_holds(table, packed);
    }
    assert!(rows::scan(table).ok().is_none_or(|rows| rows == *packed));
    let mut reader = rows::reader(table.store());
    for (id, row) in packed {
        let found = rows::gather(&mut reader, table, &[*id]);
        assert!(
            found.ok().is_none_or(|found| found[id] == *row),
            "row {id} is wrong"
        );
    }
}

fn assert_routes_agree(table: &Table, is_sound: bool, has_one_copy: bool) {
    let (mut reader, scanned) = (rows::reader(table.store()), rows::scan(table));
    let ids = match &scanned {
        Ok(rows) => Vec::from_iter(rows.keys().copied()),
        Err(_) => Vec::from_iter(0..table.rows().min(64)),
    };
    // The second lookup finds the cache warm.
    for _ in 0..2 {
        match (&scanned, rows::gather(&mut reader, table, &ids)) {
            (Ok(scanned), Ok(found)) => assert!(found == *scanned || !has_one_copy),
            (Ok(_), Err(error)) => assert!(!is_sound || table.footprint().only_replicas, "{error}"),
            (Err(_), _) => {}
        }
    }
    let (offsets, mut pooled) = ([0, ids.len() as u64], vec![0.0; table.format().width()]);
    let _ = reader.lookup(&Lookup::pool(table, &ids, &offsets, Mode::Sum), &mut pooled);
}

fn assert_writing_keeps_rows(store: &Store, memory: &Memory, are_drives_alike: bool) {
    let table = store.tables().next().unwrap();
    let (Ok(mut writer), Ok(mut rows)) = (store.writer(), rows::scan(&table)) else {
        return;
    };
    let (id, row) = ([table.rows()], vec![7; table.format().row_bytes()]);
    if writer.commit(&[Update::stored(&table, &id, &row)]).is_ok() {
        rows.insert(id[0], row);
    }
    // A sealed edit can also put a replica in another row's slot, which only one of them keeps.
    let has_one_copy = are_drives_alike && table.footprint().replicas == 0;
    if writer.compact(&[], |_, _| {}).is_ok() && has_one_copy {
        let again = memory.options().open(store.path()).unwrap();
        rows::assert_holds(&again.tables().next().unwrap(), &rows);
    }
}
