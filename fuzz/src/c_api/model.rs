//! What the tables hold, and what the header says that a request gives.

use std::collections::BTreeMap;
use std::fs;
use std::sync::LazyLock;

use tilefeed::plan::Placement;
use tilefeed::{Keys, Packer};
use tilefeed_c::*;

use crate::memory::Memory;
use crate::rows;

pub(super) const WIDTH: usize = 12;
const ROWS: u16 = 240;
const DEFAULT_ROW: [f32; WIDTH] = [9.0; WIDTH];

/// One table.
#[derive(Clone)]
pub(super) struct Model {
    pub(super) rows: BTreeMap<u64, [f32; WIDTH]>,
    has_keys: bool,
}

/// A request, with what its arrays hold.
pub(super) struct Ask<'a> {
    pub(super) raw: &'a tilefeed_request,
    pub(super) ids: &'a [i128],
    pub(super) offsets: &'a [i128],
    pub(super) weights: &'a [f32],
}

/// A packed store of `items` and `users`, which has keys; and `items` as a checkpoint.
static FILES: LazyLock<[(Vec<u8>, Vec<Model>); 2]> = LazyLock::new(|| {
    let (memory, width) = (Memory::new(), u16::try_from(WIDTH).unwrap());
    let items = rows::source(&memory, "items", ROWS, width);
    let users = items.clone().named("users");
    let pages =
        (0..u32::from(ROWS)).map(|row| [row % 4, 4][..1 + usize::from(row % 5 == 0)].to_vec());
    let placement = Placement::from_copies(pages, [3, 4]).unwrap();
    let keys = Keys::new(&Vec::from_iter((0..ROWS).map(|row| 2 * u64::from(row)))).unwrap();
    let keys = keys.default_row(&DEFAULT_ROW);
    let packer = Packer::new()
        .storage(memory.storage())
        .table(&items, Some(&placement));
    packer
        .keyed_table(&users, None, &keys)
        .write("store", |_, _| {})
        .unwrap();

    let model = |has_keys| {
        let row = |row| std::array::from_fn(|at| rows::value(row, at.try_into().unwrap()));
        let rows = (0..ROWS)
            .map(|nth| (u64::from(nth) << u8::from(has_keys), row(nth)))
            .collect();
        Model { rows, has_keys }
    };
    [
        (memory.get("store"), vec![model(false), model(true)]),
        (memory.get("items.npy"), vec![model(false)]),
    ]
});

/// Writes the store or the checkpoint, and returns its tables.
pub(super) fn write(path: &std::path::Path, in_place: bool) -> Vec<Model> {
    let (bytes, tables) = &FILES[usize::from(in_place)];
    fs::write(path, bytes).unwrap();
    tables.clone()
}

/// A negative number is the key with the same bits, and is above any row.
fn bits(id: i128) -> u64 {
    u64::try_from(id.rem_euclid(1 << 64)).unwrap()
}

impl Model {
    /// `None` if the request must be refused.
    pub(super) fn answer(&self, ask: &Ask) -> Option<Vec<f32>> {
        let Ask {
            raw, ids, weights, ..
        } = *ask;
        let has_weights = raw.mode == TILEFEED_SUM && weights.len() == ids.len();
        if raw.mode > TILEFEED_MAX || raw.flags > 3 || !(weights.is_empty() || has_weights) {
            return None;
        }
        let padding = match (raw.flags & TILEFEED_HAS_PADDING, i128::from(raw.padding_id)) {
            (0, _) => None,
            (_, id @ ..0) if !self.has_keys => Some(bits(id + self.rows.len() as i128)),
            (_, id) => Some(bits(id)),
        };
        let row = |id| self.rows.get(&id).or(self.has_keys.then_some(&DEFAULT_ROW));
        padding.map_or(Some(&DEFAULT_ROW), row)?;
        let rows = ids
            .iter()
            .map(|&id| row(bits(id)).map(|row| (Some(bits(id)) != padding).then_some(row)));
        let rows: Vec<_> = rows.collect::<Option<_>>()?;
        if raw.mode == TILEFEED_GATHER {
            let values = rows
                .into_iter()
                .flat_map(|row| *row.unwrap_or(&[0.0; WIDTH]));
            return ask.offsets.is_empty().then(|| values.collect());
        }

        let offsets = ask.offsets.iter().map(|&it| usize::try_from(it).ok());
        let mut bounds: Vec<_> = offsets.collect::<Option<_>>()?;
        bounds.extend((raw.flags & TILEFEED_NO_LAST_OFFSET != 0).then_some(ids.len()));
        if !(bounds.is_sorted() && bounds[0] == 0 && bounds.ends_with(&[ids.len()])) {
            return None;
        }
        let pool = |bag: std::ops::Range<usize>, column: usize| {
            let terms =
                bag.filter_map(|at| Some(rows[at]?[column] * weights.get(at).unwrap_or(&1.0)));
            match raw.mode {
                TILEFEED_SUM => terms.sum(),
                TILEFEED_MEAN => terms.clone().sum::<f32>() / terms.count().max(1) as f32,
                _ => terms.reduce(f32::max).unwrap_or(0.0),
            }
        };
        let bags = bounds.array_windows().map(|&[start, end]| start..end);
        Some(
            bags.flat_map(|bag| (0..WIDTH).map(move |column| pool(bag.clone(), column)))
                .collect(),
        )
    }

    /// `None` if the update must be refused.
    pub(super) fn updated(&self, ids: &[i128], rows: &[[f32; WIDTH]]) -> Option<Self> {
        let mut next = self.clone();
        for (&id, &row) in ids.iter().zip(rows) {
            if !self.has_keys && bits(id) > next.rows.len() as u64 {
                return None;
            }
            next.rows.insert(bits(id), row);
        }
        (ids.len() == rows.len()).then_some(next)
    }

    /// The squares of the distances from `query` to the rows, least first.
    pub(super) fn distances(&self, query: &[f32]) -> Vec<f32> {
        let distance =
            |row: &[f32; WIDTH]| row.iter().zip(query).map(|(a, b)| (a - b) * (a - b)).sum();
        let mut distances: Vec<f32> = self.rows.values().map(distance).collect();
        distances.sort_by(f32::total_cmp);
        distances
    }
}
