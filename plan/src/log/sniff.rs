//! Tells from a file's first bytes how it is encoded.

/// Enough for the binary form's two counts and first offset.
pub(super) const HEAD_BYTES: usize = 24;

pub(super) enum Encoding {
    Binary,
    Text(TextEncoding),
}

#[derive(Clone, Copy)]
pub(super) enum TextEncoding {
    Utf8,
    Utf16(fn([u8; 2]) -> u16),
}

/// Files that people mistake for a log, and what to do with each.
const FOREIGN: &[(&[u8], &str)] = &[
    (
        b"\x1f\x8b",
        "is compressed with gzip; unpack it first, or pipe it through `gzip -dc`",
    ),
    (
        b"\x28\xb5\x2f\xfd",
        "is compressed with zstd; unpack it first, or pipe it through `zstd -dc`",
    ),
    (
        b"\xfd7zXZ\0",
        "is compressed with xz; unpack it first, or pipe it through `xz -dc`",
    ),
    (
        b"BZh",
        "is compressed with bzip2; unpack it first, or pipe it through `bzip2 -dc`",
    ),
    (
        b"PK\x03\x04",
        "is a zip archive or a spreadsheet; save the ids as text, one query a line",
    ),
    (
        b"PAR1",
        "is a Parquet file; save the ids as text, one query a line",
    ),
    (
        b"\x93NUMPY",
        "is a NumPy array, not a query log; save the ids as text, one query a line",
    ),
    (b"\xff\xfe\0\0", "is UTF-32 text; save it as UTF-8"),
    (b"\0\0\xfe\xff", "is UTF-32 text; save it as UTF-8"),
];

pub(super) fn encoding(head: &[u8]) -> Result<Encoding, String> {
    // A query count can begin like any magic number, so the binary form is tried first. Its first
    // offset is zero, and no text has eight zero bytes in a row.
    if head.len() == HEAD_BYTES && head[16..] == [0; 8] {
        return Ok(Encoding::Binary);
    }
    if let Some((_, advice)) = FOREIGN.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Err(format!("the file {advice}"));
    }
    let ascii_in = |half: usize| {
        head.len() >= 2
            && head
                .chunks_exact(2)
                .all(|unit| unit[half] != 0 && unit[1 - half] == 0)
    };
    let text = if head.starts_with(b"\xff\xfe") || ascii_in(0) {
        TextEncoding::Utf16(u16::from_le_bytes)
    } else if head.starts_with(b"\xfe\xff") || ascii_in(1) {
        TextEncoding::Utf16(u16::from_be_bytes)
    } else if head.contains(&0) {
        return Err(
            "the file is neither text nor a whole binary query log in MaxEmbed's form".into(),
        );
    } else {
        TextEncoding::Utf8
    };
    Ok(Encoding::Text(text))
}
