//! A store's update log, sealed, against a model that follows `docs/store-format.md`.
//!
//! The input gives the frames: most as changes that are nearly right, and some as raw bytes. The
//! store accepts the log exactly if the model does, and then has the model's rows, whether it was
//! opened on the whole log, refreshed along the way, or compacted.

use std::sync::LazyLock;

use arbitrary::{Result, Unstructured};
use tilefeed::plan::Placement;
use tilefeed::{Codec, Keys, Packer, Store};

use crate::image::Image;
use crate::memory::Memory;
use crate::rows::{self, Rows};

const FRAMES_MAX: usize = 12;
/// Of the tables, of which the last has keys.
const ROW_BYTES: [usize; 3] = [8, 6, 12];
const KEYED: usize = 2;

static PACKED: LazyLock<(Image, Vec<Rows>)> = LazyLock::new(|| {
    let memory = Memory::new();
    let plain = rows::source(&memory, "plain", 5, 2);
    let keyed = rows::source(&memory, "keyed", 4, 3);
    let placed = keyed.quantised(Codec::F16).unwrap().named("placed");
    let placement = Placement::from_copies([&[1, 0][..], &[0], &[1], &[0, 1]], [2]).unwrap();
    let keys = Keys::new(&[3_u64, 200, 1 << 40, u64::MAX]).unwrap();
    let packer = Packer::new().storage(memory.storage()).table(&plain, None);
    let packer = packer
        .table(&placed, Some(&placement))
        .keyed_table(&keyed, None, &keys);
    packer.write("store", |_, _| {}).unwrap();
    let store = memory.options().open("store").unwrap();
    let tables = store.tables().map(|table| rows::scan(&table).unwrap());
    (Image(memory.get("store")), tables.collect())
});

/// Tries one input, and gives `None` if it is refused.
pub fn run(input: &[u8]) -> Option<()> {
    let (mut input, memory) = (Unstructured::new(input), Memory::new());
    let (mut image, tables) = PACKED.clone();
    memory.put("store", image.0.clone());
    let served = memory.options().open("store").unwrap();
    let (mut seen, mut model) = (tables.clone(), Some(tables));

    for _ in 0..FRAMES_MAX {
        let Ok((changes, refreshes)) = frame(&mut input, model.as_deref().unwrap_or(&seen)) else {
            break;
        };
        model = model.and_then(|tables| apply(tables, &changes));
        image.append(&changes);
        image.seal_superblocks();
        memory.put("store", image.0.clone());
        if refreshes {
            assert_eq!(served.refresh().is_ok(), model.is_some());
            seen = model.clone().unwrap_or(seen);
        }
    }
    // After a refusal it is served as it was.
    assert_looks_up(&served, &seen);

    let opened = memory.options().open("store");
    assert_eq!(opened.is_ok(), model.is_some(), "{opened:?}");
    let (Ok(store), Some(model)) = (opened, model) else {
        return None;
    };
    assert_looks_up(&store, &model);
    if image.0.len() % 3 == 0 {
        assert!(store.verify(|_, _| {}).unwrap().is_sound());
        store.writer().unwrap().compact(&[], |_, _| {}).unwrap();
        assert!(served.refresh().unwrap() && served.log_bytes() == 0);
        assert_looks_up(&served, &model);
    }
    Some(())
}

fn assert_looks_up(store: &Store, model: &[Rows]) {
    let mut reader = rows::reader(store);
    for (table, rows) in store.tables().zip(model) {
        let ids = Vec::from_iter(rows.keys().copied());
        assert_eq!(table.rows(), ids.len() as u64);
        assert_eq!(rows::gather(&mut reader, &table, &ids).unwrap(), *rows);
    }
}

/// A frame's changes, and whether a reader refreshes after it.
fn frame(input: &mut Unstructured, tables: &[Rows]) -> Result<(Vec<u8>, bool)> {
    let [kind, count]: [u8; 2] = input.bytes(2)?.try_into().unwrap();
    let mut changes = Vec::new();
    for _ in 0..kind & 3 {
        let [table, ids]: [u8; 2] = input.bytes(2)?.try_into().unwrap();
        let table = usize::from(table) % tables.len();
        let mut end = tables[table].len() as u64;
        changes.extend(&table.to_le_bytes()[..4]);
        changes.extend(u64::from(ids).to_le_bytes());
        for _ in 0..ids {
            let id = match input.arbitrary()? {
                0_u8 => end,
                1 => end + 1,
                2 => input.arbitrary()?,
                id if table == KEYED => id.into(),
                id => u64::from(id) % end,
            };
            end += u64::from(id == end);
            changes.extend(id.to_le_bytes());
        }
        let values = (0..=u8::MAX)
            .cycle()
            .skip(changes.len() + usize::from(count));
        changes.extend(values.take(usize::from(ids) * ROW_BYTES[table]));
    }
    match kind >> 3 {
        1 => changes.extend(input.bytes(count.into())?),
        2 => changes.truncate(changes.len().saturating_sub(count.into())),
        _ => {}
    }
    Ok((changes, kind & 4 != 0))
}

fn apply(mut tables: Vec<Rows>, mut changes: &[u8]) -> Option<Vec<Rows>> {
    while !changes.is_empty() {
        let mut take = |bytes: usize| changes.split_off(..bytes);
        let table = u32::from_le_bytes(*take(4)?.first_chunk()?) as usize;
        let count = usize::from_le_bytes(*take(8)?.first_chunk()?);
        let (rows, row_bytes) = (tables.get_mut(table)?, ROW_BYTES[table]);
        let ids = take(count.checked_mul(8)?)?.as_chunks().0;
        for (&id, row) in ids.iter().zip(take(count * row_bytes)?.chunks(row_bytes)) {
            let id = u64::from_le_bytes(id);
            if table != KEYED && id > rows.len() as u64 {
                return None;
            }
            rows.insert(id, row.to_vec());
        }
    }
    Some(tables)
}
