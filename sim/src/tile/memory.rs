//! A tile's memory, in pages that exist once they are written. Callers check the addresses.

use crate::target::{MEMORY_END, MEMORY_START};

const PAGE_BYTES: usize = 4096;
const PAGES: usize = (MEMORY_END - MEMORY_START) as usize / PAGE_BYTES;

struct Page {
    bytes: [u8; PAGE_BYTES],
    /// A bit for each byte, set once it is written.
    written: [u8; PAGE_BYTES / 8],
}

#[derive(Default)]
pub(super) struct Memory {
    /// Empty until the first write.
    pages: Vec<Option<Box<Page>>>,
}

/// Bytes on their way to another tile.
pub(crate) struct Parcel {
    bytes: Vec<u8>,
    /// The offsets of those that nothing wrote.
    unwritten: Vec<u32>,
}

#[inline]
fn locate(address: u32) -> (usize, usize) {
    let offset = address.wrapping_sub(MEMORY_START) as usize;
    (offset / PAGE_BYTES, offset % PAGE_BYTES)
}

/// Cuts a span at the ends of pages, into page, offset and length.
fn pieces(address: u32, mut bytes: usize) -> impl Iterator<Item = (usize, usize, usize)> {
    let (mut page, mut offset) = locate(address);
    std::iter::from_fn(move || {
        let piece = (page, offset, bytes.min(PAGE_BYTES - offset));
        (page, offset, bytes) = (page + 1, 0, bytes - piece.2);
        (piece.2 > 0).then_some(piece)
    })
}

/// The bits of `written[offset / 8]` that stand for an aligned access of up to 8 bytes.
#[inline]
fn flags(offset: usize, bytes: usize) -> u8 {
    (u8::MAX >> (8 - bytes)) << (offset % 8)
}

impl Memory {
    #[inline]
    fn page(&self, page: usize) -> Option<&Page> {
        self.pages.get(page)?.as_deref()
    }

    #[inline]
    fn page_mut(&mut self, page: usize) -> &mut Page {
        if self.page(page).is_none() {
            self.allocate(page);
        }
        self.pages[page].as_mut().expect("it was just allocated")
    }

    #[cold]
    fn allocate(&mut self, page: usize) {
        self.pages.resize_with(PAGES, || None);
        self.pages[page] = Some(Box::new(Page {
            bytes: [0; _],
            written: [0; _],
        }));
    }

    /// An aligned load, which therefore stays in one page.
    #[inline]
    pub(super) fn load<const N: usize>(&self, address: u32) -> [u8; N] {
        let (page, offset) = locate(address);
        let page = self.page(page);
        page.map_or([0; N], |page| page.bytes.as_chunks().0[offset / N])
    }

    /// An aligned store of up to 8 bytes.
    #[inline]
    pub(super) fn store<const N: usize>(&mut self, address: u32, bytes: [u8; N]) {
        let (page, offset) = locate(address);
        let page = self.page_mut(page);
        page.bytes.as_chunks_mut().0[offset / N] = bytes;
        page.written[offset / 8] |= flags(offset, N);
    }

    /// Whether anything wrote any part of an aligned span of up to 8 bytes.
    #[inline]
    pub(super) fn is_written(&self, address: u32, bytes: u32) -> bool {
        let (page, offset) = locate(address);
        let page = self.page(page);
        page.is_some_and(|page| page.written[offset / 8] & flags(offset, bytes as usize) != 0)
    }

    pub(super) fn read(&self, address: u32, mut bytes: &mut [u8]) {
        for (page, offset, len) in pieces(address, bytes.len()) {
            let (piece, rest) = bytes.split_at_mut(len);
            match self.page(page) {
                Some(page) => piece.copy_from_slice(&page.bytes[offset..][..len]),
                None => piece.fill(0),
            }
            bytes = rest;
        }
    }

    pub(super) fn write(&mut self, address: u32, mut bytes: &[u8]) {
        for (page, offset, len) in pieces(address, bytes.len()) {
            let (piece, rest) = bytes.split_at(len);
            let page = self.page_mut(page);
            page.bytes[offset..][..len].copy_from_slice(piece);
            let (mut next, end) = (offset, offset + len);
            while next < end {
                let run = (8 - next % 8).min(end - next);
                page.written[next / 8] |= flags(next, run);
                next += run;
            }
            bytes = rest;
        }
    }

    pub(super) fn send(&self, address: u32, len: usize) -> Parcel {
        let mut bytes = vec![0; len];
        self.read(address, &mut bytes);
        let unwritten = (0..).take(len).filter(|i| !self.is_written(address + i, 1));
        Parcel {
            bytes,
            unwritten: unwritten.collect(),
        }
    }

    pub(super) fn receive(&mut self, address: u32, parcel: &Parcel) {
        self.write(address, &parcel.bytes);
        for (page, offset) in parcel.unwritten.iter().map(|i| locate(address + i)) {
            self.page_mut(page).written[offset / 8] &= !flags(offset, 1);
        }
    }

    pub(super) fn resident_bytes(&self) -> usize {
        self.pages.iter().flatten().count() * PAGE_BYTES
    }
}
