//! One table of a store that is being packed: first laid out, then written.

use tilefeed_plan::Placement;

use super::arrange::Arrangement;
use super::pages::PageWriter;
use super::scatter;
use crate::bulk::Bulk;
use crate::error::{Error, Result};
use crate::format::{Extent, Geometry, Section, TableEntry};
use crate::source::Source;
use crate::units::Offset;

/// Small enough that neighbouring hot pages fall on different drives.
const STRIPE_UNIT_BYTES: usize = 64 << 10;

pub(super) struct Draft<'a> {
    source: &'a Source,
    arrangement: Option<Arrangement>,
    /// Complete but for its sections' checksums.
    pub(super) entry: TableEntry,
}

impl<'a> Draft<'a> {
    /// Lays the table out at `end`, and moves `end` past it.
    pub(super) fn new(
        source: &'a Source,
        placement: Option<&Placement>,
        geometry: Geometry,
        stripes: usize,
        end: &mut Offset,
    ) -> Result<Self> {
        let arrangement = placement
            .map(|placement| Arrangement::new(source, placement, &geometry))
            .transpose()?;
        let blocks = match &arrangement {
            Some(arrangement) => arrangement.blocks(),
            None => block_count(source, geometry.blocks_for(source.rows()))?,
        };
        let unit_bytes = STRIPE_UNIT_BYTES.next_multiple_of(geometry.block_bytes);
        let area = Extent {
            start: *end,
            stripes,
            unit_bytes,
        };
        *end = *end + area.bytes_per_drive(blocks as usize * geometry.block_bytes);
        let entry = TableEntry {
            name: source.name().to_owned(),
            format: source.format(),
            geometry,
            rows: source.rows(),
            build: getrandom::u64()
                .map_err(|cause| Error::io(source.path(), "draw a build number")(cause.into()))?,
            area,
            blocks,
            pinned_rows: arrangement
                .as_ref()
                .map_or(0, |arrangement| arrangement.pinned_rows),
            checksums: Section::reserve(end, 4 * blocks as usize * geometry.pages_per_block()),
            index: arrangement
                .as_ref()
                .map(|it| Section::reserve(end, it.index.bytes().len())),
        };
        Ok(Self {
            source,
            arrangement,
            entry,
        })
    }

    /// Rows in a new order are written twice: near their place, then in it.
    pub(super) fn work_bytes(&self) -> u64 {
        let copies = self.arrangement.as_ref().map_or(0, Arrangement::copies);
        (self.entry.page_area_bytes() + copies * self.entry.geometry.row_bytes) as u64
    }

    pub(super) fn write(
        self,
        bulk: &mut Bulk,
        window_bytes: usize,
        advance: &mut dyn FnMut(usize),
    ) -> Result<TableEntry> {
        let Self {
            source,
            arrangement,
            mut entry,
        } = self;
        let mut pages = PageWriter::new(&entry);
        match &arrangement {
            Some(arrangement) => {
                scatter::write(source, arrangement, window_bytes, &mut pages, bulk, advance)?;
            }
            None => pages.write_in_order(source, bulk, advance)?,
        }
        bulk.write_section(&mut entry.checksums, pages.checksums())?;
        if let Some((section, arrangement)) = entry.index.as_mut().zip(arrangement) {
            bulk.write_section(section, arrangement.index.bytes())?;
        }
        Ok(entry)
    }
}

pub(super) fn block_count(source: &Source, blocks: u64) -> Result<u32> {
    u32::try_from(blocks).map_err(|_| {
        Error::Invalid(format!(
            "{} needs {blocks} pages, and a table has at most {}: use larger pages",
            source.path().display(),
            u32::MAX
        ))
    })
}
