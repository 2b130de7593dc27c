//! The rows of an open store as they lie on disk. A base never changes: updates are laid over it,
//! and a compaction makes another.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tilefeed_block_io::{File, QueueOptions};
use tilefeed_cpu::RowFormat;

use crate::bulk::Bulk;
use crate::cache::Key;
use crate::drives::Drives;
use crate::error::{Error, Result, require};
use crate::format::{
    Directory, Geometry, MANIFEST_BYTES_MAX, Manifest, ROWS_MAX, Section, Superblock, check_names,
};
use crate::layout::Layout;
use crate::origin;
use crate::source::Source;
use crate::units::{ALIGN, Offset, RowId, to_u32};

pub(crate) struct Base {
    /// Tells its rows in the cache from those of every other base. The generation would not do,
    /// since a store that is packed again starts from 1.
    epoch: u64,
    pub(crate) drives: Drives,
    /// `None` for a checkpoint without a side file.
    pub(crate) superblock: Option<Superblock>,
    pub(crate) tables: Vec<Body>,
    pub(crate) checkpoint: Checkpoint,
}

/// The files that are read in place. A queue numbers them after the drives.
#[derive(Default)]
pub(crate) struct Checkpoint {
    pub(crate) paths: Vec<PathBuf>,
    pub(crate) files: Vec<Arc<dyn File>>,
    /// The least that can be read from them.
    pub(crate) sector_bytes: usize,
}

/// One table: on pages, in a checkpoint, or in a checkpoint with some of its rows on pages too.
pub(crate) struct Body {
    pub(crate) name: String,
    pub(crate) format: RowFormat,
    pub(crate) rows: u64,
    pub(crate) layout: Option<Layout>,
    pub(crate) origin: Option<Origin>,
}

pub(crate) struct Origin {
    pub(crate) source: Source,
    /// Where each of the source's files is among the checkpoint's.
    pub(crate) files: Vec<usize>,
}

impl Base {
    /// Reads a store's index, checksums and pinned rows.
    pub(crate) fn load(drives: Drives, superblock: Superblock) -> Result<Self> {
        let tables = load_layouts(&drives, &superblock)?
            .into_iter()
            .map(|layout| Body {
                name: layout.entry.name.clone(),
                format: layout.entry.format,
                rows: layout.entry.rows,
                layout: Some(layout),
                origin: None,
            });
        Ok(Self::new(
            drives,
            Some(superblock),
            tables.collect(),
            Checkpoint::default(),
        ))
    }

    /// Serves `sources` where they lie. `drives` has members if there is a side file.
    pub(crate) fn in_place(
        sources: Vec<Source>,
        drives: Drives,
        superblock: Option<Superblock>,
    ) -> Result<Self> {
        check_names(sources.iter().map(Source::name)).map_err(Error::Invalid)?;
        let mut checkpoint = Checkpoint::default();
        let mut tables: Vec<_> = sources
            .into_iter()
            .map(|source| checkpoint.add(source))
            .collect::<Result<_>>()?;
        let probe = drives.queue(&checkpoint.files, QueueOptions::new(1, ALIGN))?;
        checkpoint.sector_bytes = probe.route().alignment;
        if let Some(superblock) = &superblock {
            let layouts = load_layouts(&drives, superblock)?;
            // The table of a `.npy` file changes its name with the file.
            let are_alone = layouts.len() == 1 && tables.len() == 1;
            for layout in layouts {
                let body = tables
                    .iter_mut()
                    .find(|body| are_alone || body.name == layout.entry.name);
                if let Some(body) = body {
                    body.attach(layout, &drives)?;
                }
            }
            if tables.iter().all(|body| body.layout.is_none()) {
                let cause = "has replica pages for none of these tables".to_owned();
                return Err(Error::bad_file(&drives.site.path)(cause));
            }
        }
        Ok(Self::new(drives, superblock, tables, checkpoint))
    }

    fn new(
        drives: Drives,
        superblock: Option<Superblock>,
        tables: Vec<Body>,
        checkpoint: Checkpoint,
    ) -> Self {
        static EPOCHS: AtomicU64 = AtomicU64::new(1);
        Self {
            epoch: EPOCHS.fetch_add(1, Relaxed),
            drives,
            superblock,
            tables,
            checkpoint,
        }
    }

    pub(crate) fn is_in_place(&self) -> bool {
        !self.checkpoint.files.is_empty()
    }

    /// Refuses a side file that was opened without its checkpoint.
    pub(crate) fn check_whole(&self) -> Result<()> {
        let is_side = |layout: &Layout| layout.fingerprint.is_some();
        require!(
            self.is_in_place()
                || !self
                    .tables
                    .iter()
                    .flat_map(|body| &body.layout)
                    .any(is_side),
            "{}: holds only replica pages; open the checkpoint, and name this as its replicas",
            self.drives.site.path.display()
        );
        Ok(())
    }

    #[inline]
    pub(crate) fn key(&self, table: usize, row: RowId) -> Key {
        Key {
            table: to_u32(table),
            generation: self.epoch,
            row: row.0,
        }
    }

    /// The pages of a table that is known to have some.
    pub(crate) fn layout(&self, table: usize) -> &Layout {
        self.tables[table]
            .layout
            .as_ref()
            .expect("only a table with pages has places")
    }

    /// Where its generation starts on each drive.
    pub(crate) fn start(&self) -> Offset {
        self.layout(0).entry.area.start
    }

    /// All its pages, counting each mirror's.
    pub(crate) fn pages(&self) -> u64 {
        let layouts = self.tables.iter().flat_map(|body| &body.layout);
        self.drives.mirrors() as u64 * layouts.map(|it| it.entry.pages()).sum::<u64>()
    }

    /// The manifest, and all that it lists.
    pub(crate) fn sections(&self) -> impl Iterator<Item = Section> {
        let layouts = self.tables.iter().flat_map(|body| &body.layout);
        let listed = layouts.flat_map(|layout| layout.entry.sections.values().copied());
        listed.chain(self.superblock.map(|superblock| superblock.manifest))
    }

    /// The longest read of any table.
    pub(crate) fn read_bytes_max(&self) -> usize {
        let blocks = self.tables.iter().flat_map(|body| &body.layout);
        let pieces = self.tables.iter().flat_map(|body| &body.origin);
        let slack = 2 * self.checkpoint.sector_bytes;
        blocks
            .map(|layout| layout.entry.geometry.block_bytes)
            .chain(
                pieces.map(|origin| {
                    (origin.source.piece_bytes_max() + slack).next_multiple_of(ALIGN)
                }),
            )
            .max()
            .expect("a store has a table")
    }
}

impl Checkpoint {
    fn add(&mut self, source: Source) -> Result<Body> {
        let (name, format, rows) = (source.name().to_owned(), source.format(), source.rows());
        require!(
            !source.is_view(),
            "table {name:?} is quantised or cut down on the way, and so has to be packed"
        );
        require!(
            rows <= ROWS_MAX,
            "table {name:?} has {rows} rows; the limit is {ROWS_MAX}"
        );
        Geometry::new(format.row_bytes(), ALIGN).map_err(Error::bad_file(source.path()))?;
        let number = |(path, file): (&Path, &Arc<dyn File>)| {
            let known = self
                .files
                .iter()
                .rposition(|known| Arc::ptr_eq(known, file));
            known.unwrap_or_else(|| {
                self.paths.push(path.to_owned());
                self.files.push(Arc::clone(file));
                self.files.len() - 1
            })
        };
        let files = source.files().map(number).collect();
        Ok(Body {
            name,
            format,
            rows,
            layout: None,
            origin: Some(Origin { source, files }),
        })
    }
}

impl Body {
    pub(crate) fn keys(&self) -> Option<&Directory> {
        self.layout.as_ref()?.keys.as_ref()
    }

    /// Takes the replica pages of a side file, if they were built from this very table.
    fn attach(&mut self, layout: Layout, drives: &Drives) -> Result<()> {
        let refuse = Error::bad_file(&drives.site.path);
        let source = &self.origin.as_ref().expect("the table is in place").source;
        let Some(fingerprint) = layout.fingerprint else {
            return Err(refuse("is a whole store, not replica pages".to_owned()));
        };
        let difference = if (layout.entry.rows, layout.entry.format) != (self.rows, self.format) {
            "its shape, type or scale differs"
        } else if !origin::matches(source, &layout.entry.name, fingerprint)? {
            "its rows differ"
        } else {
            self.layout = Some(layout);
            return Ok(());
        };
        Err(refuse(format!(
            "was not built from table {:?} of {}: {difference}",
            self.name,
            source.path().display()
        )))
    }
}

fn load_layouts(drives: &Drives, superblock: &Superblock) -> Result<Vec<Layout>> {
    let mut bulk = Bulk::new(drives)?;
    let manifest = load_manifest(&mut bulk, superblock)?;
    let load = |entry| {
        let mut layout = Layout::load(entry, &mut bulk)?;
        layout.pin(&mut bulk)?;
        Ok(layout)
    };
    manifest.tables.into_iter().map(load).collect()
}

pub(crate) fn load_manifest(bulk: &mut Bulk, superblock: &Superblock) -> Result<Manifest> {
    let drives = bulk.drives;
    let refuse =
        |cause| Error::bad_file(&drives.site.path)(format!("cannot use the manifest: {cause}"));
    if superblock.manifest.bytes > MANIFEST_BYTES_MAX {
        return Err(refuse(format!(
            "it is larger than {MANIFEST_BYTES_MAX} bytes"
        )));
    }
    let manifest = bulk.read_section(superblock.manifest, "the manifest")?;
    Manifest::decode(&manifest, superblock.store_bytes, superblock.stripes).map_err(refuse)
}
