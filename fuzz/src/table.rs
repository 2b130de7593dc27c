//! A checkpoint: `.npy`, safetensors and GGUF files, and an index.
//!
//! After a line of flags, the input holds files between `@@`, each a line with its name and then
//! its bytes. A safetensors or `.npy` file may begin with its header as a line of text, whose
//! length is then filled in.
//!
//! A table that opens has the same rows in place as packed, pools to the same bits, and holds the
//! bytes that a second reading of a safetensors header points to.

use std::fs;

use serde_json::Value;
use tilefeed::internal::read_npy_ids;
use tilefeed::{Codec, Lookup, Mode, Packer, Source, SourceOptions, Table};

use crate::flags::{Flags, cut};
use crate::memory::Memory;
use crate::rows::{self, Rows};

/// Tries one input, and gives `None` if it is refused.
pub fn run(input: &[u8]) -> Option<()> {
    let (flags, mut rest) = Flags::split(input);
    let mut files = Vec::new();
    while !rest.is_empty() {
        let file;
        (file, rest) = cut(rest, b"@@");
        let (name, bytes) = cut(file, b"\n");
        let name = String::from_utf8_lossy(&name[..name.len().min(255)]).replace('/', "_");
        let bytes = fill_in(&name, bytes, flags.get('p').unwrap_or(0));
        files.push((format!("folder/{name}"), bytes));
    }
    let (first, first_bytes) = files.first()?;
    if flags.has('i') {
        return check_ids(first_bytes);
    }

    let memory = Memory::new();
    files
        .iter()
        .for_each(|(name, bytes)| memory.put(name, bytes.clone()));
    let mut options = SourceOptions::new().storage(memory.storage());
    options = flags.all('t').fold(options, SourceOptions::tensor);
    options = flags.all('s').fold(options, SourceOptions::scale);
    options = flags
        .get('l')
        .into_iter()
        .fold(options, SourceOptions::layout);
    if let Some((rows, columns)) = flags.get('h').zip(flags.get('w')) {
        options = options.scale_block(rows, columns);
    }
    let path = if flags.has('d') { "folder" } else { first };
    let sources = options
        .open_all(path)
        .map_err(|error| error.to_string())
        .ok()?;

    let all_bytes: usize = files.iter().map(|(_, bytes)| bytes.len()).sum();
    for source in sources.iter().take(2) {
        // No codec takes less than four bits for a value.
        assert!(source.rows() * source.format().width() as u64 <= 2 * all_bytes as u64);
        let source = source.clone().named("table");
        let in_place = memory.options().open_sources([source.clone()]).unwrap();
        let in_place = in_place.table(None).unwrap();
        let pack = |source: &Source| {
            let packer = Packer::new().storage(memory.storage()).table(source, None);
            packer.write("store", |_, _| {})
        };
        pack(&source).unwrap();
        let packed = memory.options().open_table("store", None).unwrap();
        assert!(contents(&in_place) == contents(&packed));

        if let Some(Ok(quantised)) = flags.get('q').map(|codec| source.quantised(codec)) {
            let _ = pack(&quantised);
        }
    }
    if let ([(_, file)], [source, ..]) = (&files[..], &sources[..])
        && let Some(expected) = tensor_in(file, source)
    {
        let store = memory
            .options()
            .open_sources([source.clone().named("table")]);
        let rows = contents(&store.unwrap().table(None).unwrap()).0;
        assert!(rows.into_values().flatten().eq(expected.iter().copied()));
    }
    Some(())
}

/// Gives a header its length, and a file `padding` more bytes of values.
fn fill_in(name: &str, bytes: &[u8], padding: u16) -> Vec<u8> {
    let (header, data) = cut(bytes, b"\n");
    let length = header.len().to_le_bytes();
    let mut file = match name.rsplit_once('.').map(|(_, kind)| kind) {
        Some("json") => return bytes.to_vec(),
        Some("npy") if bytes.starts_with(b"{") => {
            [b"\x93NUMPY\x02\0", &length[..4], header, data].concat()
        }
        Some("safetensors") if bytes.starts_with(b"{") => [&length, header, data].concat(),
        _ => bytes.to_vec(),
    };
    // In any type these are small and finite.
    file.extend((1..62).cycle().take(usize::from(padding) % 8192));
    file
}

/// The rows as stored, and the bits of their maxima.
fn contents(table: &Table) -> (Rows, Vec<u32>) {
    let (ids, mut reader) = (Vec::from_iter(0..table.rows()), rows::reader(table.store()));
    let (offsets, mut pooled) = ([0, table.rows()], vec![0.0; table.format().width()]);
    reader
        .lookup(&Lookup::pool(table, &ids, &offsets, Mode::Max), &mut pooled)
        .unwrap();
    let rows = rows::gather(&mut reader, table, &ids).unwrap();
    (rows, pooled.into_iter().map(f32::to_bits).collect())
}

/// The bytes of a safetensors file that hold `source`, if it is one tensor with no scale.
fn tensor_in<'a>(file: &'a [u8], source: &Source) -> Option<&'a [u8]> {
    let (length, rest) = file.split_first_chunk()?;
    let (header, data) = rest.split_at_checked(usize::from_le_bytes(*length))?;
    let header: Value = serde_json::from_slice(header).ok()?;
    let has_shards = header.as_object()?.len() > 1;
    let has_scale = matches!(source.format().codec(), Codec::E4M3(_) | Codec::E5M2(_));
    let offset = |end: usize| -> Option<usize> {
        header[source.name()]["data_offsets"][end]
            .as_u64()?
            .try_into()
            .ok()
    };
    Some(&data[offset(0).filter(|_| !has_shards && !has_scale)?..offset(1)?])
}

fn check_ids(file: &[u8]) -> Option<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ids.npy");
    fs::write(&path, file).unwrap();
    let ids = read_npy_ids(&path).ok()?;
    let is_stored_in = |bytes: usize| {
        let stored = ids
            .iter()
            .flat_map(|id| id.to_le_bytes().into_iter().take(bytes));
        file.ends_with(&Vec::from_iter(stored))
    };
    assert!(is_stored_in(4) || is_stored_in(8));
    Some(())
}
