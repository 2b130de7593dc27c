//! NumPy's `.npy`: a magic string, a version, and a Python dictionary of three keys.

use std::path::Path;

use tilefeed_block_io::{Backend, Host};
use tilefeed_cpu::{Codec, RowFormat, Scale};

use super::header::{Element, Head, Tensor, little_endian};
use super::literal::Literal;
use crate::error::{Error, Result, zeroed};
use crate::units::to_usize;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
const HEADER_BYTES_MAX: u64 = 1 << 20;

/// NumPy has no bf16. Its usual extension, `ml_dtypes`, saves one as two opaque bytes, and the
/// byte order mark is lost if plain NumPy loads and saves that again.
const TYPES: [(&str, Codec); 4] = [
    ("<f4", Codec::F32),
    ("<f2", Codec::F16),
    ("<V2", Codec::Bf16),
    ("|V2", Codec::Bf16),
];

/// `ml_dtypes` has a name for E5M2, but saves its other one-byte types alike, as opaque.
fn element(descr: &str) -> Option<Element> {
    let named = TYPES.iter().find(|(name, _)| *name == descr);
    match descr.trim_start_matches(['<', '>', '|']) {
        "u1" | "V1" => Some(Element::Byte),
        "f1" => Some(Element::Values(Codec::E5M2(Scale::None))),
        _ => named.map(|&(_, codec)| Element::Values(codec)),
    }
}

/// The bytes that go before `rows` rows of `format` to make a `.npy` file.
///
/// # Errors
/// If `.npy` has no name for the codec.
pub fn npy_header(format: RowFormat, rows: u64) -> Result<Vec<u8>> {
    // Two 20-digit dimensions fit, and the data stays 64-byte aligned as NumPy likes it.
    const TEXT_BYTES: u8 = 118;
    let (descr, _) = TYPES
        .iter()
        .find(|(_, codec)| *codec == format.codec())
        .ok_or_else(|| Error::Invalid(format!(".npy cannot hold {} rows", format.codec())))?;
    let width = format.width();
    let text =
        format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({rows}, {width}), }}");
    let text = format!("{text:0$}\n", usize::from(TEXT_BYTES) - 1);
    Ok([MAGIC, &[1, 0, TEXT_BYTES, 0], text.as_bytes()].concat())
}

/// Reads a list of 32-bit or 64-bit integers. A negative one is sign-extended to 64 bits.
///
/// # Errors
/// If the file cannot be read, is malformed or cut short, or holds anything else.
pub fn read_npy_ids(path: impl AsRef<Path>) -> Result<Vec<u64>> {
    const CHUNK_IDS: usize = 1 << 16;
    let head = Head::open(&Host::new(Backend::Auto), path.as_ref())?;
    if head.read(0, head.size.min(MAGIC.len() as u64), 8)? != MAGIC {
        return Err(head.refuse("is not a .npy file".to_owned()));
    }
    let (tensor, descr) = describe(&head)?;
    let (bytes, widen): (usize, fn(u64) -> u64) = match descr.as_str() {
        "<i4" => (4, |id| ((id << 32).cast_signed() >> 32).cast_unsigned()),
        "<u4" => (4, |id| id),
        "<i8" | "<u8" => (8, |id| id),
        _ => {
            let cause = format!("has type {descr:?}, but ids are integers; save ids.astype('<i8')");
            return Err(head.refuse(cause));
        }
    };
    let (&[count] | &[count, 1]) = &tensor.shape[..] else {
        return Err(head.refuse(format!("has shape {:?}, but ids are a list", tensor.shape)));
    };
    let size = tensor.check_size(count, bytes);
    size.map_err(|cause| head.refuse(format!("the list {cause}")))?;

    let mut ids = zeroed(to_usize(count), "a list of ids")?;
    let offsets = (tensor.start..).step_by(CHUNK_IDS * bytes);
    for (ids, offset) in ids.chunks_mut(CHUNK_IDS).zip(offsets) {
        let stored = head.read(offset, (ids.len() * bytes) as u64, u64::MAX)?;
        for (id, stored) in ids.iter_mut().zip(stored.chunks_exact(bytes)) {
            *id = widen(little_endian(stored));
        }
    }
    Ok(ids)
}

pub(super) fn read(head: &Head) -> Result<Tensor> {
    describe(head).map(|(tensor, _)| tensor)
}

/// The file's tensor, and NumPy's name for its type.
fn describe(head: &Head) -> Result<(Tensor, String)> {
    let length_bytes = match head.read_length(6, 1)? {
        1 => 2,
        2 | 3 => 4,
        version => return Err(head.refuse(format!("has unknown .npy version {version}"))),
    };
    let length = head.read_length(8, length_bytes)?;
    let text = head.read(8 + length_bytes, length, HEADER_BYTES_MAX)?;
    let text = String::from_utf8_lossy(&text);
    let Header {
        descr,
        element,
        shape,
    } = parse(&text).map_err(|cause| head.refuse(format!("the .npy header {cause}")))?;
    let start = 8 + length_bytes + length;
    let name = head
        .opened
        .path
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    let tensor = Tensor {
        name,
        element,
        shape,
        start,
        bytes: head.size - start,
    };
    Ok((tensor, descr.to_owned()))
}

#[derive(Debug)]
struct Header<'a> {
    descr: &'a str,
    element: Result<Element, String>,
    shape: Vec<u64>,
}

fn parse(text: &str) -> Result<Header<'_>, String> {
    let mut text = Literal(text);
    let (mut descr, mut fortran_order, mut shape) = (None, None, None);
    text.expect("{")?;
    text.items("}", |text| {
        let key = text.string()?;
        text.expect(":")?;
        match key {
            "descr" if text.eat("[") => return Err("describes records, not numbers".to_owned()),
            "descr" => descr = Some(text.string()?),
            "fortran_order" => fortran_order = Some(text.boolean()?),
            "shape" => shape = Some(text.tuple()?),
            _ => return Err(format!("has unknown key {key:?}")),
        }
        Ok(())
    })?;
    let descr = descr.ok_or("has no 'descr'")?;
    let shape = shape.ok_or("has no 'shape'")?;
    let by_column = fortran_order.ok_or("has no 'fortran_order'")?
        && shape.iter().filter(|&&size| size != 1).count() > 1;
    let element = match element(descr) {
        Some(_) if by_column => {
            Err("is stored column by column; save np.ascontiguousarray(table)".to_owned())
        }
        Some(element) => Ok(element),
        None => Err(format!(
            "has type {descr:?}, not little-endian f32, f16, bf16, FP8 or uint8; \
             save table.astype('<f4')"
        )),
    };
    Ok(Header {
        descr,
        element,
        shape,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<(Result<Element, String>, Vec<u64>), String> {
        super::parse(text).map(|header| (header.element, header.shape))
    }

    #[test]
    fn headers_parse_however_they_are_spelled() {
        for text in [
            "{'descr': '<f2', 'fortran_order': False, 'shape': (3, 40), }   \n",
            "{\"shape\":(3,40,),\"fortran_order\":False,\"descr\":\"<f2\"}",
            "{'descr': '<f2', 'fortran_order': False, 'shape': (3L, 40L)}",
        ] {
            assert_eq!(
                parse(text),
                Ok((Ok(Element::Values(Codec::F16)), vec![3, 40])),
                "{text}"
            );
        }
    }

    #[test]
    fn a_single_column_is_the_same_in_either_order() {
        let text = "{'descr': '<f4', 'fortran_order': True, 'shape': (3, 1)}";
        assert_eq!(
            parse(text),
            Ok((Ok(Element::Values(Codec::F32)), vec![3, 1]))
        );
    }

    #[test]
    fn malformed_headers_name_the_fault() {
        for (text, cause) in [
            ("", "where '{' should be"),
            ("{'descr': [('a', '<f4')]}", "describes records"),
            ("{'descr': '<f4', 'fortran_order': False}", "has no 'shape'"),
            (
                "{'shape': (-3, 4)}",
                "\"-3, 4)}\" where a dimension should be",
            ),
            (
                "{'shape': (99999999999999999999, 4)}",
                "where a dimension should be",
            ),
            ("{'descr': '<f4", "where a string should be"),
            ("{'colour': 1}", "unknown key \"colour\""),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn the_written_header_has_one_length() {
        let format = RowFormat::new(Codec::Bf16, 1 << 40).unwrap();
        let header = npy_header(format, u64::MAX).unwrap();
        assert_eq!(header.len(), 128);
        let text = str::from_utf8(&header[10..]).unwrap();
        assert_eq!(
            parse(text),
            Ok((Ok(Element::Values(Codec::Bf16)), vec![u64::MAX, 1 << 40]))
        );
    }
}
