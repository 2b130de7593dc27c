//! RocksDB's batched MultiGet, through the C API of a library that is loaded at run time.
//!
//! The table is as good for reading as RocksDB can make it: one sorted run in the last level,
//! uncompressed, with its index in memory. Every key is present, so a filter would only take room.
//! RocksDB's objects are never freed: each process makes a handful, and then ends.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, mem, ptr, slice};

use anyhow::{Context, Result, bail, ensure};
use libloading::Library;
use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_NOW};
use serde::{Deserialize, Serialize};

use super::contender::{Distinct, Server, Way, Worker};
use crate::table::{self, Files, IDS, ROW_BYTES, Row, WIDTH};

/// The defaults are the best that a search found under a cap of 256 MiB.
#[derive(Clone, clap::Args, Serialize, Deserialize)]
#[group(id = "rocksdb")]
#[command(next_help_heading = "RocksDB")]
pub(super) struct Args {
    #[arg(long = "rocksdb-library", default_value = "librocksdb.so")]
    library: PathBuf,
    /// The size of a block; from 4096, blocks are aligned to pages
    #[arg(long, default_value_t = 512)]
    block_bytes: u64,
    /// The row cache's share of the cap; it takes about a third more than it is given
    #[arg(long, default_value_t = 69)]
    row_cache_percent: u64,
    /// The block cache's share of the cap
    #[arg(long, default_value_t = 0)]
    block_cache_percent: u64,
    /// Read through the page cache
    #[arg(long)]
    buffered: bool,
    /// Filled in from the size of the table.
    #[arg(skip)]
    pub(super) cap_bytes: u64,
}

impl Args {
    pub(super) fn cached_bytes(&self) -> u64 {
        match self.row_cache_percent {
            0 => self.block_bytes,
            _ => ROW_BYTES as u64,
        }
    }

    fn share(&self, percent: u64) -> u64 {
        self.cap_bytes * percent / 100
    }

    fn options(&self) -> String {
        let block_cache = match self.share(self.block_cache_percent) {
            0 => "no_block_cache=true".to_owned(),
            bytes => format!("block_cache={bytes}"),
        };
        format!(
            "create_if_missing=true;compression=kNoCompression;disable_auto_compactions=true;\
             max_open_files=-1;advise_random_on_open=true;use_direct_reads={};\
             block_based_table_factory={{block_size={};block_align={};{block_cache};\
             format_version=5;index_block_restart_interval=16;checksum=kXXH3}}",
            !self.buffered,
            self.block_bytes,
            self.block_bytes >= 4096,
        )
    }
}

type Object = *mut c_void;
type Failure = *mut *mut c_char;

/// Declares functions as `rocksdb/c.h` does, less their prefix.
macro_rules! api {
    ($(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Api {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            library: &'static Library,
        }

        impl Api {
            pub(super) fn load(args: &Args) -> Result<Self> {
                allow_io_uring()?;
                // SAFETY: loading RocksDB runs only the constructors of its own statics.
                let library = Box::leak(Box::new(unsafe { Library::new(&args.library) }?));
                Ok(Self {
                    // SAFETY: the type is the header's, and the library is never unloaded.
                    $($name: *unsafe { library.get(concat!("rocksdb_", stringify!($name))) }?,)*
                    library,
                })
            }
        }
    };
}

api! {
    fn options_create() -> Object;
    fn block_based_options_create() -> Object;
    fn block_based_options_set_no_block_cache(Object, u8);
    fn options_set_block_based_table_factory(Object, Object);
    fn get_options_from_string(Object, *const c_char, Object, Failure);
    fn cache_create_lru(usize) -> Object;
    fn options_set_row_cache(Object, Object);
    fn open_column_families(
        Object, *const c_char, c_int, *const *const c_char, *const Object, *mut Object, Failure
    ) -> Object;
    fn column_family_handle_destroy(Object);
    fn close(Object);
    fn envoptions_create() -> Object;
    fn sstfilewriter_create(Object, Object) -> Object;
    fn sstfilewriter_open(Object, *const c_char, Failure);
    fn sstfilewriter_put(Object, *const u8, usize, *const u8, usize, Failure);
    fn sstfilewriter_finish(Object, Failure);
    fn ingestexternalfileoptions_create() -> Object;
    fn ingestexternalfileoptions_set_move_files(Object, u8);
    fn ingest_external_file(Object, *const *const c_char, usize, Object, Failure);
    fn readoptions_create() -> Object;
    fn batched_multi_get_cf(
        Object, Object, Object, usize, *const *const u8, *const usize, *mut Object, Failure, bool
    );
    fn pinnableslice_value(Object, *mut usize) -> *const u8;
    fn pinnableslice_destroy(Object);
}

/// A RocksDB that was built with liburing still reads one block at a time, unless the process has
/// this function when the library is loaded. A Rust program exports none of its own.
fn allow_io_uring() -> Result<()> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let [source, object] = ["hook.c", "hook.so"].map(|name| folder.path().join(name));
    fs::write(&source, "_Bool RocksDbIOUringEnable(void) { return 1; }\n")?;
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o"]).args([&object, &source]);
    ensure!(cc.status().context("cannot run cc")?.success(), "cc failed");
    // SAFETY: it holds that one function, and no constructor.
    mem::forget(unsafe { unix::Library::open(Some(&object), RTLD_NOW | RTLD_GLOBAL) }?);
    Ok(())
}

pub(super) struct Database {
    api: Api,
    options: Object,
    database: Object,
    family: Object,
    reading: Object,
}

// SAFETY: RocksDB lets any number of threads read through one database, handle and set of options.
unsafe impl Sync for Database {}

impl Database {
    pub(super) fn find_or_make(files: &Files, args: &Args) -> Result<PathBuf> {
        files.find_or_make(&format!("rocksdb-{}", args.block_bytes), |path| {
            Self::open(path, args)?.fill(path, files.rows())
        })
    }

    pub(super) fn open(path: &Path, args: &Args) -> Result<Self> {
        let (api, path, text) = (Api::load(args)?, c_path(path)?, args.options());
        let (text, names) = (CString::new(text)?, [c"default".as_ptr()]);
        let row_cache_bytes = args.share(args.row_cache_percent).try_into()?;
        let mut family = ptr::null_mut();
        // SAFETY: each object comes from the function that makes its kind, the strings outlive the
        // calls, and each of the three arrays has the one element that the count promises.
        unsafe {
            let (defaults, options) = ((api.options_create)(), (api.options_create)());
            // Told only by the string to have no block cache, version 11 keeps its default one.
            let table = (api.block_based_options_create)();
            (api.block_based_options_set_no_block_cache)(
                table,
                (args.block_cache_percent == 0).into(),
            );
            (api.options_set_block_based_table_factory)(defaults, table);
            attempt(|it| (api.get_options_from_string)(defaults, text.as_ptr(), options, it))?;
            if row_cache_bytes > 0 {
                (api.options_set_row_cache)(options, (api.cache_create_lru)(row_cache_bytes));
            }
            let (open, path, names) = (api.open_column_families, path.as_ptr(), names.as_ptr());
            let database = attempt(|it| open(options, path, 1, names, &options, &mut family, it))?;
            let reading = (api.readoptions_create)();
            // Older versions lack it, and it acts only in a build with liburing and coroutines.
            type SetFlag = unsafe extern "C" fn(Object, u8);
            if let Ok(set) = (api.library).get::<SetFlag>("rocksdb_readoptions_set_async_io") {
                set(reading, 1);
            }
            Ok(Self {
                api,
                options,
                database,
                family,
                reading,
            })
        }
    }

    /// Writes one sorted file, which an empty database takes into its last level.
    fn fill(&self, folder: &Path, rows: u64) -> Result<()> {
        let (api, path) = (&self.api, folder.join("sorted"));
        let name = c_path(&path)?;
        // SAFETY: each object comes from the function that makes its kind, and each key and value
        // is passed with its own length.
        unsafe {
            let writer = (api.sstfilewriter_create)((api.envoptions_create)(), self.options);
            attempt(|it| (api.sstfilewriter_open)(writer, name.as_ptr(), it))?;
            for id in 0..rows {
                let (key, row, put) = (key(id), table::row(id), api.sstfilewriter_put);
                attempt(|it| {
                    put(
                        writer,
                        key.as_ptr(),
                        KEY_BYTES,
                        row.as_ptr().cast(),
                        ROW_BYTES,
                        it,
                    )
                })?;
            }
            attempt(|it| (api.sstfilewriter_finish)(writer, it))?;
            let how = (api.ingestexternalfileoptions_create)();
            (api.ingestexternalfileoptions_set_move_files)(how, 1);
            attempt(|it| (api.ingest_external_file)(self.database, &name.as_ptr(), 1, how, it))?;
        }
        // Some versions leave the old name behind.
        let _ = fs::remove_file(path);
        Ok(())
    }

    /// `ids` are distinct and in rising order.
    fn multi_get(&self, ids: &[u64], rows: &mut [Row]) -> Result<()> {
        let api = &self.api;
        let mut keys = [[0; KEY_BYTES]; IDS];
        for (slot, &id) in keys[..ids.len()].iter_mut().zip(ids) {
            *slot = key(id);
        }
        let (starts, lengths) = (keys.each_ref().map(|key| key.as_ptr()), [KEY_BYTES; IDS]);
        let (mut values, mut failures) = ([ptr::null_mut(); IDS], [ptr::null_mut(); IDS]);
        // SAFETY: all four arrays are as long as `keys`, which has room for `ids`.
        unsafe {
            (api.batched_multi_get_cf)(
                self.database,
                self.reading,
                self.family,
                ids.len(),
                starts.as_ptr(),
                lengths.as_ptr(),
                values.as_mut_ptr(),
                failures.as_mut_ptr(),
                true,
            );
        }
        for (at, id) in ids.iter().enumerate() {
            // SAFETY: RocksDB left null there, or a message.
            unsafe { attempt(|it| *it = failures[at]) }?;
            ensure!(!values[at].is_null(), "RocksDB lacks row {id}");
            let mut len = 0;
            // SAFETY: the value holds its `len` bytes until it is destroyed, after the copy.
            unsafe {
                let start = (api.pinnableslice_value)(values[at], &mut len);
                bytemuck::bytes_of_mut(&mut rows[at])
                    .copy_from_slice(slice::from_raw_parts(start, len));
                (api.pinnableslice_destroy)(values[at]);
            }
        }
        Ok(())
    }
}

impl Server for Database {
    fn worker(&self, _: Way) -> Result<Worker<'_>> {
        let (mut distinct, mut rows) = (Distinct::default(), vec![[0.0; WIDTH]; IDS]);
        Ok(Box::new(move |ids, sums| {
            self.multi_get(distinct.of(ids), &mut rows)?;
            distinct.pool(ids, &rows, sums);
            Ok(())
        }))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // SAFETY: no worker borrows it any longer, and the handle goes before its database.
        unsafe {
            (self.api.column_family_handle_destroy)(self.family);
            (self.api.close)(self.database);
        }
    }
}

/// Short keys make a small index, and five bytes number 256 TiB of rows.
const KEY_BYTES: usize = 5;

/// Big-endian, so that keys sort as ids do.
fn key(id: u64) -> [u8; KEY_BYTES] {
    let [_, _, _, key @ ..] = id.to_be_bytes();
    key
}

fn c_path(path: &Path) -> Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// # Safety
/// `call` leaves null, or a C string, in the place that it is given.
unsafe fn attempt<T>(call: impl FnOnce(&mut *mut c_char) -> T) -> Result<T> {
    let mut message = ptr::null_mut();
    let result = call(&mut message);
    if !message.is_null() {
        // SAFETY: it is not null, so the caller vouches for it.
        bail!("RocksDB: {:?}", unsafe { CStr::from_ptr(message) });
    }
    Ok(result)
}
