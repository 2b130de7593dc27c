//! An edge divided into *reads*: runs of its members that one page serves.

/// Marks the member that starts a read.
const FIRST: u32 = 1 << 31;

/// Divides an edge by the pages of its vertices. `by_page` is scratch space.
pub(super) fn divide(members: &mut [u32], page_of: &[u32], by_page: &mut Vec<u64>) {
    let key = |&vertex: &u32| u64::from(page_of[vertex as usize]) << 32 | u64::from(vertex);
    by_page.clear();
    by_page.extend(members.iter().map(key));
    by_page.sort_unstable();
    let mut last_page = u32::MAX;
    for (member, &key) in members.iter_mut().zip(by_page.iter()) {
        let (page, vertex) = super::halves(key);
        let first = std::mem::replace(&mut last_page, page) != page;
        *member = if first { vertex | FIRST } else { vertex };
    }
}

/// Makes one read of those that `joins` accepts, which are at least one. `merged` is scratch space.
pub(super) fn merge(members: &mut [u32], joins: impl Fn(&[u32]) -> bool, merged: &mut Vec<u32>) {
    merged.clear();
    merged.extend(reads(members).filter(|read| joins(read)).flat_map(vertices));
    merged[0] |= FIRST;
    merged.extend(reads(members).filter(|read| !joins(read)).flatten());
    members.copy_from_slice(merged);
}

pub(super) fn reads(members: &[u32]) -> impl Iterator<Item = &[u32]> + Clone {
    members.chunk_by(|_, next| next & FIRST == 0)
}

pub(super) fn vertices(read: &[u32]) -> impl Iterator<Item = u32> {
    read.iter().map(|member| member & !FIRST)
}

/// The read that serves `vertex`, which is one of `members`.
#[inline]
pub(super) fn read_of(members: &[u32], vertex: u32) -> &[u32] {
    let at = vertices(members)
        .position(|member| member == vertex)
        .unwrap_or(0);
    let start = members[..=at]
        .iter()
        .rposition(|member| member & FIRST != 0)
        .unwrap_or(0);
    reads(&members[start..]).next().unwrap_or(members)
}
