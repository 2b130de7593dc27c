//! The reads of one job: which rows each is for, and where to turn when one goes wrong.

use std::io;
use std::ops::Range;

use tilefeed_plan::Chooser;

use crate::base::{Base, Body};
use crate::bulk::ended_early;
use crate::cache::Cache;
use crate::error::{Error, Result};
use crate::layout::BadPage;
use crate::source::Piece;
use crate::units::{ALIGN, BlockId, Place, RowId, to_usize};

#[derive(Default)]
pub(super) struct Reads {
    pub(super) list: Vec<Read>,
    /// Rows that come from pages. Those of one read are adjacent.
    wants: Vec<Want>,
    /// Parts of rows that come from a checkpoint. Those of one read are adjacent.
    spans: Vec<Span>,
    /// Rows of several parts, which can be cached only when all reads have landed.
    split: Vec<(usize, Missing)>,
    /// How many wants and spans have their reads.
    planned: (usize, usize),
}

#[derive(Clone, Debug)]
pub(super) struct Read {
    pub(super) table: usize,
    pub(super) target: Target,
    /// Its wants or its spans.
    pub(super) parts: Range<usize>,
    /// A bit for each drive on which the block has proved bad.
    pub(super) tried_drives: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Target {
    Block(BlockId),
    Sectors {
        file: usize,
        offset: u64,
        bytes: usize,
    },
}

/// A row that is not in memory.
#[derive(Clone, Copy)]
pub(super) struct Missing {
    pub(super) row: RowId,
    /// Where it goes in the job's staging area.
    pub(super) staged_at: usize,
}

#[derive(Clone, Copy)]
struct Want {
    missing: Missing,
    /// The copy to read.
    place: Place,
    /// How many of the row's copies have proved bad.
    tried: u32,
}

#[derive(Clone, Copy)]
struct Span {
    /// With the place of this part, and not of the row's start.
    missing: Missing,
    file: usize,
    offset: u64,
    bytes: usize,
}

/// Why a block cannot be used.
struct Fault {
    page: u64,
    cause: String,
}

/// Where the rows of a job go.
pub(super) struct Landing<'a> {
    pub(super) base: &'a Base,
    pub(super) cache: &'a Cache,
    pub(super) staging: &'a mut [u8],
}

impl Reads {
    pub(super) fn clear(&mut self) {
        self.list.clear();
        self.wants.clear();
        self.spans.clear();
        self.split.clear();
        self.planned = (0, 0);
    }

    /// How many rows may miss before the lists must grow.
    pub(super) fn room(&self) -> usize {
        self.list.capacity()
    }

    /// Makes room for `rows` in all to miss. How many do depends on the cache, so lists that grew
    /// on demand could allocate long after the largest batch was seen.
    pub(super) fn make_room(&mut self, body: &Body, rows: usize) {
        fn reserve<T>(list: &mut Vec<T>, len: usize) {
            list.reserve(len.saturating_sub(list.len()));
        }
        reserve(&mut self.list, rows);
        if body.layout.is_some() {
            reserve(&mut self.wants, rows);
        }
        if body.origin.is_some() {
            reserve(&mut self.spans, rows);
        }
    }

    /// Wants a row from its first place, or from the checkpoint if it has none.
    pub(super) fn want(&mut self, landing: &mut Landing, table: usize, missing: Missing) {
        let layout = landing.base.tables[table].layout.as_ref();
        match layout.and_then(|layout| layout.places(missing.row).next()) {
            Some(place) => self.wants.push(Want {
                missing,
                place,
                tried: 0,
            }),
            None => self.want_in_place(landing, table, missing),
        }
    }

    fn want_in_place(&mut self, landing: &mut Landing, table: usize, missing: Missing) {
        let body = &landing.base.tables[table];
        let origin = body
            .origin
            .as_ref()
            .expect("a row without a place is in a checkpoint");
        let (mut staged_at, mut pieces) = (missing.staged_at, 0);
        for piece in origin.source.pieces(missing.row) {
            pieces += 1;
            staged_at += match piece {
                Piece::InFile {
                    file,
                    offset,
                    bytes,
                } => {
                    let (missing, file) = (
                        Missing {
                            staged_at,
                            ..missing
                        },
                        origin.files[file],
                    );
                    self.spans.push(Span {
                        missing,
                        file,
                        offset,
                        bytes,
                    });
                    bytes
                }
                Piece::Known(bytes) => {
                    landing.staging[staged_at..][..bytes.len()].copy_from_slice(bytes);
                    bytes.len()
                }
            };
        }
        self.split.extend((pieces > 1).then_some((table, missing)));
    }

    /// Moves the newest wants, all of one table, onto replicas where that takes fewer reads.
    pub(super) fn choose_copies(&mut self, base: &Base, table: usize, chooser: &mut Chooser) {
        let wants = &mut self.wants[self.planned.0..];
        if wants.len() < 2 || base.layout(table).places.replicas() == 0 {
            return;
        }
        let layout = base.layout(table);
        chooser.clear();
        for want in &*wants {
            chooser.add_row(layout.places(want.missing.row).map(|place| place.block.0));
        }
        for (want, &copy) in wants
            .iter_mut()
            .zip(chooser.choose())
            .filter(|(_, copy)| **copy > 0)
        {
            want.place = layout
                .places(want.missing.row)
                .nth(copy as usize)
                .expect("one of those offered");
        }
    }

    /// Adds reads for the newest wants and spans, all of one table: one for each block, and one
    /// for each run of spans whose sectors touch and fit a buffer.
    pub(super) fn plan(&mut self, base: &Base, table: usize) {
        let Self {
            list,
            wants,
            spans,
            planned: (next_want, next_span),
            ..
        } = self;
        let mut add = |target, next: &mut usize, count| {
            list.push(Read {
                table,
                target,
                parts: *next..*next + count,
                tried_drives: 0,
            });
            *next += count;
        };
        wants[*next_want..].sort_unstable_by_key(|want| want.place.block);
        for wants in wants[*next_want..].chunk_by(|a, b| a.place.block == b.place.block) {
            add(Target::Block(wants[0].place.block), next_want, wants.len());
        }

        spans[*next_span..].sort_unstable_by_key(|span| (span.file, span.offset));
        let sector = base.checkpoint.sector_bytes as u64;
        while let Some((first, others)) = spans[*next_span..].split_first() {
            let Range { start, mut end } = first.sectors(sector);
            let limit = end.max(start + ALIGN as u64);
            let joins = |span: &&Span| {
                let sectors = span.sectors(sector);
                let joins = span.file == first.file && sectors.start <= end && sectors.end <= limit;
                if joins {
                    end = end.max(sectors.end);
                }
                joins
            };
            let count = 1 + others.iter().take_while(joins).count();
            add(
                Target::Sectors {
                    file: first.file,
                    offset: start,
                    bytes: to_usize(end - start),
                },
                next_span,
                count,
            );
        }
    }

    /// Takes the rows from a read that has come back from `drive`, and says whether it was sound.
    /// If not, other reads have been added in its place.
    ///
    /// # Errors
    /// If there is nowhere else to turn for one of its rows.
    pub(super) fn land(
        &mut self,
        landing: &mut Landing,
        read: &Read,
        drive: usize,
        bytes: io::Result<&[u8]>,
    ) -> Result<bool> {
        match read.target {
            Target::Sectors { file, offset, .. } => bytes
                .and_then(|bytes| self.take_spans(landing, read, offset, bytes))
                .map(|()| true)
                .map_err(Error::io(&landing.base.checkpoint.paths[file], "read rows")),
            Target::Block(block) => match check(landing.base, read.table, block, drive, bytes) {
                Ok(bytes) => {
                    self.take_rows(landing, read, bytes);
                    Ok(true)
                }
                Err(fault) => self.reroute(landing, read, drive, fault).map(|()| false),
            },
        }
    }

    fn take_rows(&self, landing: &mut Landing, read: &Read, block: &[u8]) {
        let geometry = &landing.base.layout(read.table).entry.geometry;
        for Want { missing, place, .. } in &self.wants[read.parts.clone()] {
            let row = &block[geometry.slot_range(place.slot)];
            landing.staging[missing.staged_at..][..row.len()].copy_from_slice(row);
            landing
                .cache
                .insert(landing.base.key(read.table, missing.row), row);
        }
    }

    /// The last sector of a file comes back short.
    fn take_spans(
        &self,
        landing: &mut Landing,
        read: &Read,
        start: u64,
        sectors: &[u8],
    ) -> io::Result<()> {
        let row_bytes = landing.base.tables[read.table].format.row_bytes();
        for span in &self.spans[read.parts.clone()] {
            let at = to_usize(span.offset - start);
            let bytes = sectors.get(at..at + span.bytes).ok_or_else(ended_early)?;
            landing.staging[span.missing.staged_at..][..bytes.len()].copy_from_slice(bytes);
            if bytes.len() == row_bytes {
                landing
                    .cache
                    .insert(landing.base.key(read.table, span.missing.row), bytes);
            }
        }
        Ok(())
    }

    /// To be called when all reads have landed.
    pub(super) fn cache_split_rows(&self, landing: &Landing) {
        for &(table, Missing { row, staged_at }) in &self.split {
            let bytes =
                &landing.staging[staged_at..][..landing.base.tables[table].format.row_bytes()];
            landing.cache.insert(landing.base.key(table, row), bytes);
        }
    }

    /// Queues a block again, if a mirror other than `drive` has yet to be tried.
    pub(super) fn try_another_mirror(&mut self, base: &Base, read: &Read, drive: usize) -> bool {
        if !matches!(read.target, Target::Block(_)) {
            return false;
        }
        let tried_drives = read.tried_drives | 1 << drive;
        let is_left = (tried_drives.count_ones() as usize) < base.drives.mirrors();
        self.list.extend(is_left.then(|| Read {
            tried_drives,
            ..read.clone()
        }));
        is_left
    }

    /// Sends a bad block to another mirror; failing that, each of its rows to the checkpoint or
    /// to its next copy.
    fn reroute(
        &mut self,
        landing: &mut Landing,
        read: &Read,
        drive: usize,
        fault: Fault,
    ) -> Result<()> {
        let base = landing.base;
        let (path, table) = (
            &base.drives.members[drive].path,
            &base.tables[read.table].name,
        );
        tracing::warn!(drive = ?path, table, page = fault.page, "a page {}", fault.cause);
        if self.try_another_mirror(base, read, drive) {
            return Ok(());
        }
        let layout = base.layout(read.table);
        for at in read.parts.clone() {
            let want = self.wants[at];
            if base.is_in_place() {
                self.want_in_place(landing, read.table, want.missing);
                continue;
            }
            let places = || layout.places(want.missing.row);
            let next = places()
                .skip_while(|&place| place != want.place)
                .skip(1)
                .chain(places())
                .next();
            let Some(place) = next.filter(|_| want.tried as usize + 1 < places().count()) else {
                return Err(Error::Damaged {
                    path: base.drives.members[drive].path.clone(),
                    table: layout.entry.name.clone(),
                    row: want.missing.row.0,
                    page: fault.page,
                    cause: fault.cause,
                });
            };
            self.wants.push(Want {
                place,
                tried: want.tried + 1,
                ..want
            });
        }
        self.plan(base, read.table);
        Ok(())
    }
}

impl Span {
    /// The bytes of the sectors that it touches.
    fn sectors(&self, sector_bytes: u64) -> Range<u64> {
        self.offset & !(sector_bytes - 1)
            ..(self.offset + self.bytes as u64).next_multiple_of(sector_bytes)
    }
}

/// The block, if it was read whole and every page of it passes its checksum.
fn check<'a>(
    base: &Base,
    table: usize,
    block: BlockId,
    drive: usize,
    bytes: io::Result<&'a [u8]>,
) -> Result<&'a [u8], Fault> {
    let (layout, health) = (base.layout(table), &base.drives.members[drive].health);
    let page = layout.first_page(block);
    let block = bytes
        .and_then(|bytes| {
            bytes
                .get(..layout.entry.geometry.block_bytes)
                .ok_or_else(ended_early)
        })
        .inspect_err(|_| health.note_failed_read())
        .map_err(|cause| Fault {
            page,
            cause: format!("cannot be read: {cause}"),
        })?;
    layout
        .check_pages(page, block)
        .inspect_err(|_| health.note_damaged_read())
        .map_err(|BadPage(page)| Fault {
            page,
            cause: BadPage::CAUSE.to_owned(),
        })?;
    health.note_sound_read();
    Ok(block)
}
