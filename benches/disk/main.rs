//! tilefeed beside its peers, on a table that is on disk.
//!
//! Contenders take turns, round after round, because a disk's speed drifts. A ratio is the median
//! of the ratios within each round.

#[path = "../common/mod.rs"]
mod common;
mod pages;
mod rows;
mod table;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::table::Files;

#[derive(Parser)]
struct Args {
    /// Both, if none is named
    #[command(subcommand)]
    comparison: Option<Comparison>,
    /// Keep the tables in this folder, on the disk to measure, and reuse those that are there
    #[arg(long, global = true)]
    dir: Option<PathBuf>,
    /// The size of the table
    #[arg(long, global = true, default_value_t = 2)]
    gib: u32,
    /// Cargo passes this
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Comparison {
    /// Page reads a second, beside fio
    Pages(pages::Args),
    /// Rows a second and latency under a memory cap, beside RocksDB, pread and mmap
    Rows(rows::Args),
    /// One contender of `rows`, in its own process
    #[command(hide = true)]
    Contend,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(Comparison::Contend) = args.comparison {
        return rows::contend();
    }
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let files = Files {
        dir: args.dir.unwrap_or_else(|| scratch.path().to_owned()),
        gib: args.gib,
    };
    match args.comparison {
        Some(Comparison::Pages(args)) => pages::compare(&files, &args),
        Some(Comparison::Rows(args)) => rows::compare(&files, &args),
        _ => pages::compare(&files, &Parser::parse_from([""]))
            .and_then(|()| rows::compare(&files, &Parser::parse_from([""]))),
    }
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}
