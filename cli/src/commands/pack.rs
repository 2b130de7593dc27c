//! `tilefeed pack`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_json::json;
use tilefeed::plan::Placement;
use tilefeed::serve::shard::ShardMap;
use tilefeed::{Codec, Keys, Packed, Packer, Source};

use crate::args::{Io, Placing, STORE_HELP, Tensors, advise, between, read_ids, size};
use crate::output::check_store_path;
use crate::report::Report;
use crate::shards;
use crate::ui::{self, Bar, bytes, count};

const EXAMPLES: &str = "\
Examples:
  tilefeed pack model.safetensors --tensor wte.weight -o wte.tf
  tilefeed pack table.npy -o table.tf --log train.txt --replicate 0.2 --pin 0.01
  tilefeed pack table.npy -o table.tf --dtype int8 --keys keys.npy --default-row 0
  tilefeed pack checkpoint/ -o side.tf --keep-order --log train.txt --replicate 0.15
  tilefeed pack table.npy -o table.tf --shards 4 --log train.txt
  tilefeed pack table.npy -o stripe:/dev/nvme1n1,/dev/nvme2n1";

/// Build a store from a table file or a checkpoint
///
/// Rows stay in id order unless there is a log to plan from, or a placement. The table is
/// streamed, so it may be far larger than memory. The store appears whole or not at all.
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES, mut_arg("replicate", |share| share.default_value_if("keep_order", "true", "0.15")))]
pub(crate) struct Pack {
    /// A .npy, safetensors or GGUF file, or a checkpoint folder
    source: PathBuf,
    #[arg(short, long, value_name = "STORE", help = STORE_HELP)]
    output: PathBuf,
    /// Overwrite a device that holds something other than a store
    #[arg(long)]
    force: bool,
    /// The tensor to pack, if the file has several. Repeat it for a store of several tables
    #[arg(long, value_name = "NAME")]
    tensor: Vec<String>,
    /// A power of two from 4KiB to 64KiB
    #[arg(long, value_name = "SIZE", default_value = "4KiB", value_parser = size)]
    page_size: usize,
    /// Convert the rows: f32, f16, bf16, fp8, e5m2, mxfp8, int8, int4, q8_0, q4_0, q4_k, q6_k,
    /// iq4_nl and more. The error is reported
    #[arg(long, value_name = "T")]
    dtype: Option<Codec>,
    /// Look rows up by these 64-bit keys, one for each row: a .npy file of integers, or text
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    /// The row for an unknown key, which is otherwise an error. One value fills the row
    #[arg(
        long,
        value_name = "VALUES",
        value_delimiter = ',',
        requires = "keys",
        allow_hyphen_values = true
    )]
    default_row: Vec<f32>,
    /// Leave SOURCE where it is, and write only replica pages, for `--replicas`. --replicate is
    /// their budget, and 0.15 if it is left out
    #[arg(long, requires = "log", conflicts_with_all = ["dtype", "keys", "pin"])]
    keep_order: bool,
    /// Split the table for N ranks, so that queries like those of --log touch few of them. STORE
    /// becomes a map, with a store for each rank beside it
    #[arg(
        long,
        value_name = "N",
        value_parser = between(1, 1 << 16),
        conflicts_with_all = ["keys", "keep_order", "placement"]
    )]
    shards: Option<usize>,
    #[command(flatten)]
    tensors: Tensors,
    #[command(flatten)]
    io: Io,
    #[command(flatten)]
    placing: Placing,
}

impl Pack {
    pub(super) fn run(&self) -> Result<Report> {
        let started = Instant::now();
        let sources = self.sources()?;
        let mut inputs = self.placing.inputs();
        inputs.extend(self.keys.clone());
        inputs.extend(sources.iter().flat_map(Source::paths).map(PathBuf::from));
        inputs.push(self.source.clone());
        check_store_path(&self.output, &Vec::from_iter(&inputs))?;
        ensure!(
            sources.len() == 1 || (self.placing.is_empty() && self.keys.is_none()),
            "a log, a placement or keys are for one --tensor"
        );
        if let Some(count) = self.shards {
            ensure!(sources.len() == 1, "--shards is for one --tensor");
            let packer = || self.packer();
            return shards::pack(&sources[0], count, &self.placing, packer, &self.output);
        }
        let packer = self.packer()?;
        let (first, keys) = (&sources[0], self.keys(&sources[0])?);
        let rows_per_page = packer.rows_per_page(first.format())?;
        if self.keep_order {
            let pages = self.placing.replica_pages(first.rows(), rows_per_page)?;
            let packed = self.write(&packer.replicas(first, &pages))?;
            let copies = pages.iter().map(|page| page.len() as u64).sum();
            return Ok(self.report(&sources, &packed, copies, "as replicas", started));
        }
        let row_of = keys.as_ref().map(|keys| |key| keys.row(key));
        let placement = self
            .placing
            .placement(first.rows(), rows_per_page, row_of)?;
        let packed = self.write(&add_tables(
            packer,
            &sources,
            placement.as_ref(),
            keys.as_ref(),
        ))?;
        let order = if placement.is_some() {
            "as placed"
        } else {
            "in id order"
        };
        Ok(self.report(
            &sources,
            &packed,
            sources.iter().map(Source::rows).sum(),
            order,
            started,
        ))
    }

    fn packer<'a>(&self) -> Result<Packer<'a>> {
        Ok(Packer::new()
            .page_bytes(self.page_size)
            .overwrite(self.force)
            .storage(self.io.storage(&self.output)?))
    }

    fn sources(&self) -> Result<Vec<Source>> {
        let open = |tensor: Option<&str>| {
            let source = self
                .tensors
                .options(tensor)
                .open(&self.source)
                .map_err(advise)?;
            Ok(match self.dtype {
                Some(codec) => source.quantised(codec)?,
                None => source,
            })
        };
        match &self.tensor[..] {
            [] => Ok(vec![open(None)?]),
            names => names.iter().map(|name| open(Some(name))).collect(),
        }
    }

    fn keys(&self, source: &Source) -> Result<Option<Keys>> {
        let Some(path) = &self.keys else {
            return Ok(None);
        };
        let keys = read_ids(path)?;
        let keys = match Keys::new(&keys) {
            Ok(distinct) if keys.len() as u64 == source.rows() => distinct,
            Ok(_) => bail!(
                "{}: has {} keys for {} rows",
                path.display(),
                keys.len(),
                source.rows()
            ),
            Err(cause) => bail!("{}: {cause}", path.display()),
        };
        Ok(Some(match self.default_row[..] {
            [] => keys,
            [value] => keys.default_row(&vec![value; source.format().width()]),
            _ => keys.default_row(&self.default_row),
        }))
    }

    fn write(&self, packer: &Packer) -> Result<Packed> {
        let bar = Bar::new("packing");
        ShardMap::replace(&self.output, || {
            let packed = packer.write(&self.output, |done, total| bar.set(done, total));
            packed.map_err(advise)
        })
    }

    fn report(
        &self,
        sources: &[Source],
        packed: &Packed,
        rows: u64,
        order: &str,
        started: Instant,
    ) -> Report {
        ui::warn_of_fallbacks(&packed.route);
        let seconds = started.elapsed().as_secs_f64();
        let mut report = Report::new(json!({
            "store": self.output.display().to_string(),
            "tables": sources.iter().map(Source::name).collect::<Vec<_>>(),
            "rows": rows,
            "pages": packed.pages,
            "bytes": packed.store_bytes,
            "io": packed.route.backend,
            "seconds": seconds,
        }));
        report
            .field(
                "store",
                format_args!("{}, {}", self.output.display(), bytes(packed.store_bytes)),
            )
            .field(
                "rows",
                format_args!("{} on {} pages, {order}", count(rows), count(packed.pages)),
            );
        report.quantisation(sources);
        report.field("time", format_args!("{seconds:.2} s"));
        report
    }
}

fn add_tables<'a>(
    packer: Packer<'a>,
    sources: &'a [Source],
    placement: Option<&'a Placement>,
    keys: Option<&'a Keys>,
) -> Packer<'a> {
    sources.iter().fold(packer, |packer, source| match keys {
        Some(keys) => packer.keyed_table(source, placement, keys),
        None => packer.table(source, placement),
    })
}
