//! The codelets that gather and scatter rows.

use tilefeed_sim::Run;

use super::{Codelet, EXTRA, shorts};
use crate::support::{FIRST, Kind, PLAIN, SECOND, small_numbers, words};

/// The tile holds this many rows of the table, from `FIRST_ROW`.
pub(super) const ROWS: u32 = 60;
pub(super) const FIRST_ROW: u32 = 100;

const SLICE_FILES: [&str; 3] = ["MultiSlice.S", "SliceCopyFunction.S", "BinarySearch.S"];

/// A table at `FIRST`, a row for each id at `SECOND`, and the ids at `PLAIN`.
pub(super) struct Rows<'a> {
    pub kind: Kind,
    pub width: u32,
    pub ids: &'a [u32],
}

impl Rows<'_> {
    fn count(&self) -> u32 {
        self.ids.len().try_into().unwrap()
    }

    fn load(&self, files: &[&str], name: &str) -> (Codelet, Vec<f32>, Vec<f32>) {
        let mut codelet = Codelet::new("popops", files, name);
        let table = small_numbers(ROWS * self.width, 1);
        let slices = small_numbers(self.count() * self.width, 2);
        (codelet.rig)
            .write(FIRST, &self.kind.encode(&table))
            .write(SECOND, &self.kind.encode(&slices))
            .write(PLAIN, &words(self.ids));
        (codelet, table, slices)
    }

    /// Each pair of an element of the table and one of the slices that the ids join.
    fn pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        let rows = self.ids.iter().map(|id| id.wrapping_sub(FIRST_ROW));
        let hits = rows.zip(0..).filter(|(row, _)| *row < ROWS);
        hits.flat_map(move |(row, slice): (u32, u32)| {
            let element = move |row, column| (row * self.width + column) as usize;
            (0..self.width).map(move |column| (element(row, column), element(slice, column)))
        })
    }

    fn layout(&self) -> u32 {
        shorts(self.width, self.ids.is_sorted().into())
    }

    fn slice_state(&self, per_worker: u32) -> [u32; 8] {
        [
            PLAIN,
            self.count(),
            FIRST,
            SECOND,
            FIRST_ROW,
            ROWS,
            self.layout(),
            per_worker,
        ]
    }

    pub(super) fn gather(&self) -> Run {
        let name = format!("MultiSlice___{}", self.kind.name());
        let (mut codelet, table, mut slices) = self.load(&SLICE_FILES, &name);
        // An even share keeps two workers off one word of `f16`.
        let run = codelet.on_all_workers(&self.slice_state(self.count().div_ceil(12) * 2));
        self.pairs().for_each(|(from, to)| slices[to] = table[from]);
        assert_eq!(codelet.rig.numbers(self.kind, SECOND, slices.len()), slices);
        run
    }

    pub(super) fn scatter(&self) -> Run {
        let name = format!("MultiUpdate___{}", self.kind.name());
        let (mut codelet, mut table, slices) = self.load(&SLICE_FILES, &name);
        let run = codelet.on_all_workers(&self.slice_state(ROWS / 6));
        self.pairs().for_each(|(to, from)| table[to] = slices[from]);
        assert_eq!(codelet.rig.numbers(self.kind, FIRST, table.len()), table);
        run
    }

    pub(super) fn scatter_add(&self) -> Run {
        let kind = self.kind.name();
        let name = format!("ScaledMultiUpdateOp___{kind}_{kind}_false_popops__Operation__ADD");
        let (mut codelet, mut table, slices) =
            self.load(&["MultiUpdateOp.S", "BinarySearch.S"], &name);
        codelet.rig.write(EXTRA, &self.kind.encode(&[0.5]));
        let (count, layout) = (self.count(), self.layout());
        let state = [
            PLAIN,
            count,
            SECOND,
            FIRST,
            layout,
            FIRST_ROW,
            ROWS,
            ROWS / 6,
            EXTRA,
        ];
        let run = codelet.on_all_workers(&state);
        self.pairs()
            .for_each(|(to, from)| table[to] += 0.5 * slices[from]);
        assert_eq!(codelet.rig.numbers(self.kind, FIRST, table.len()), table);
        run
    }
}

/// Ids that repeat and that miss on both sides, as they come and sorted.
fn for_each_case(widths: &[u32], check: fn(&Rows<'_>) -> Run) {
    let mixed: Vec<_> = (0..46).map(|index| 90 + index * index % 83).collect();
    let mut sorted = mixed.clone();
    sorted.sort_unstable();
    for kind in Kind::BOTH {
        for &width in widths {
            for ids in [&mixed, &sorted] {
                check(&Rows { kind, width, ids });
            }
        }
    }
}

#[test]
#[ignore = "needs poplibs: set POPLIBS"]
fn multi_slice() {
    for_each_case(&[1, 2, 3, 7, 16, 64], |rows| rows.gather());
}

#[test]
#[ignore = "needs poplibs: set POPLIBS"]
fn multi_update() {
    for_each_case(&[1, 2, 5, 64], |rows| rows.scatter());
}

#[test]
#[ignore = "needs poplibs: set POPLIBS"]
fn scaled_multi_update_add() {
    for_each_case(&[2, 4, 6, 64], |rows| rows.scatter_add());
}

#[test]
#[ignore = "needs poplibs: set POPLIBS"]
fn dynamic_slice() {
    for kind in Kind::BOTH {
        for width in [1, 6, 37, 100] {
            let name = format!("DynamicSlice1D___{}", kind.name());
            let mut codelet = Codelet::new("popops", &["dynamicSlice1D.S"], &name);
            let table = small_numbers(5 * width, 1);
            (codelet.rig)
                .write(FIRST, &kind.encode(&table))
                .write(SECOND, &[0; 2048])
                .write(EXTRA, &words(&[3]));
            codelet.on_all_workers(&[EXTRA, FIRST, SECOND, 5, 3, width]);

            // The slice wraps round the end of the table.
            let width = width as usize;
            let expected = [&table[3 * width..], &table[..width]].concat();
            assert_eq!(codelet.rig.numbers(kind, SECOND, 3 * width), expected);
        }
    }
}
