//! The small parsers, of which the input's first byte chooses one: shard maps, SPIR-V, PTX, AMD's
//! code objects, NVMe addresses, sets of drives, schedules, and the names of codecs and the like.
//!
//! Four are private, and their crates take long to build or can open devices. Their files are
//! compiled here as they are.

use std::ffi::OsStr;
use std::fmt::{Debug, Display};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;

use tilefeed::internal::DriveSet;
use tilefeed::serve::shard::ShardMap;
use tilefeed::{Codec, Layout, RowFormat};
use tilefeed_compute::driver::Param;

use self::address::{Address, Transport};
use crate::flags::cut;

#[path = "../../spdk-io/src/address.rs"]
#[allow(unreachable_pub, reason = "its own crate exports a function")]
mod address;
#[path = "../../gpu/src/hip/code.rs"]
mod code;
#[path = "../../gpu/src/cuda/ptx.rs"]
mod ptx;
#[path = "../../gpu/src/vulkan/reflect.rs"]
#[allow(dead_code, reason = "only the parser is wanted")]
mod reflect;

/// Tries one input, and gives `None` if it is refused.
pub fn run(input: &[u8]) -> Option<()> {
    let [parser, ref bytes @ ..] = *input else {
        return None;
    };
    let (text, path) = (
        String::from_utf8_lossy(bytes),
        Path::new(OsStr::from_bytes(bytes)),
    );
    match parser {
        b'm' => shard_map(bytes)?,
        b's' => spir_v(bytes)?,
        b'p' => ptx(&text),
        b'c' => code_object(bytes),
        b'a' => nvme_address(path)?,
        b'd' => drive_set(path)?,
        _ => names(&text),
    }
    Some(())
}

/// The input is what lies between the magic number and the checksum.
fn shard_map(fields: &[u8]) -> Option<()> {
    let body = [b"tilefeed shards\n", fields].concat();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        [&body[..], &crc32c::crc32c(&body).to_le_bytes()].concat(),
    )
    .unwrap();
    let map = ShardMap::read(&file).ok()?;
    let bits = map.shards().max(2).next_power_of_two().ilog2() as usize;
    let packed = &fields[36 + map.name().len()..];
    let bit = |at: usize| usize::from(packed[at / 8] >> (at % 8) & 1);
    for (nth, row) in (0..map.rows()).enumerate() {
        let owner = (0..bits).map(|at| bit(nth * bits + at) << at).sum();
        assert!(map.owner(row) == Some(owner) && owner < map.shards());
    }
    assert_eq!(map.owner(map.rows()), None);
    Some(())
}

/// The input is an entry point's name, a line's end, and the module.
fn spir_v(bytes: &[u8]) -> Option<()> {
    let (entry, module) = cut(bytes, b"\n");
    let words = Vec::from_iter(
        module
            .as_chunks()
            .0
            .iter()
            .map(|&it| u32::from_le_bytes(it)),
    );
    let interface = reflect::reflect(&words, &String::from_utf8_lossy(entry)).ok()?;
    // The launcher writes each into a block of that size.
    for (param, offset) in interface.scalars {
        let is_wide = matches!(param, Param::U64 | Param::I64 | Param::F64);
        assert!(offset + if is_wide { 8 } else { 4 } <= interface.push_bytes);
    }
    Some(())
}

fn ptx(text: &str) {
    let entries = ptx::entries(text);
    assert!(entries.len() <= text.matches("entry").count());
    let commented = format!("/* .entry a() {{ */ // .entry b() {{\n{text}");
    assert_eq!(ptx::entries(&commented), entries);
}

fn code_object(bytes: &[u8]) {
    // Parts are found by their offsets, so what follows them changes nothing.
    let entries = code::entries(bytes);
    assert!(entries.is_none() || code::entries(&[bytes, &[0xff; 8]].concat()) == entries);
}

fn nvme_address(path: &Path) -> Option<()> {
    let parsed = Address::parse(path).ok()?;
    let place = match &parsed.transport {
        Transport::Pcie(place) => format!("pcie:{place}"),
        Transport::Tcp { host, port, nqn } if host.contains(':') => {
            format!("tcp:[{host}]:{port}/{nqn}")
        }
        Transport::Tcp { host, port, nqn } => format!("tcp:{host}:{port}/{nqn}"),
    };
    // A blank would add a field to what SPDK is given.
    assert!(address::is_address(path) && !place.contains([' ', '\t', '\n', '\0']));
    let again = format!("nvme:{place}/{}", parsed.namespace);
    assert_eq!(Address::parse(again.as_ref()).unwrap(), parsed);
    Some(())
}

fn drive_set(path: &Path) -> Option<()> {
    let set = DriveSet::parse(path).ok()?;
    let drives = Vec::from_iter(set.paths().iter().map(|it| it.as_os_str().as_bytes()));
    assert!((1..=64).contains(&drives.len()));
    assert!(path.as_os_str().as_bytes().ends_with(&drives.join(&b',')));
    Some(())
}

fn names(text: &str) {
    /// A store keeps a codec by its name, so each must print as text that leads back to it.
    fn parse<T: FromStr + Display + PartialEq + Debug>(text: &str) -> Option<T> {
        let value: T = text.parse().ok()?;
        assert_eq!(value.to_string().parse().ok().as_ref(), Some(&value));
        Some(value)
    }

    let (name, width) = text.split_once(' ').unwrap_or((text, "256"));
    parse::<tilefeed::sim::explore::Schedule>(text);
    parse::<Layout>(name);
    parse::<tilefeed::io::Backend>(name);
    parse::<tilefeed::sim::Target>(name);
    parse::<tilefeed::compute::Metric>(name);
    if let (Some(codec), Ok(width)) = (parse::<Codec>(name), width.parse())
        && let Ok(format) = RowFormat::new(codec, width)
    {
        assert!(width > 0 && format.row_bytes() >= width.div_ceil(2));
    }
}
