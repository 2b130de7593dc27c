//! The writer's side of one shard: the policy that moves rows between its two queues.

use super::bucket::{Bucket, Entry, State, Way};
use super::fifo::{Cursor, Words};
use super::{Cache, HEADER_WORDS, Header};
use crate::words::words_of;

/// Second chances given while making room for one row, so that an insertion takes bounded time.
const REPRIEVES_MAX: usize = 32;

pub(super) struct Shard<'a> {
    pub(super) cache: &'a Cache,
    pub(super) small: Words<'a>,
    pub(super) main: Words<'a>,
}

#[derive(Debug, Default)]
pub(super) struct Writer {
    small: Cursor,
    main: Cursor,
    /// Counts evictions, to tell the oldest ghost.
    clock: u32,
}

/// A record at the old end of a queue, and the index entry that leads to it.
struct Oldest<'a> {
    at: usize,
    words: usize,
    hash: u64,
    /// `None` if the entry was taken for another row.
    link: Option<Way<'a>>,
}

impl Shard<'_> {
    pub(super) fn insert(&self, writer: &mut Writer, header: Header, row: &[u8]) {
        let (hash, words) = (header.hash(), header.record_words());
        let Some(way) = choose_way(self.cache.buckets(hash), hash, writer.clock) else {
            return;
        };
        let old = way.entry;
        let returning = old.state() == State::Ghost && old.matches(hash);
        if words > self.main.len() {
            return;
        }
        if matches!(old.state(), State::Small | State::Main) {
            way.unlink(Entry::EMPTY);
        }

        // Until the main queue is full there is nothing in it to protect.
        let skips_small =
            returning || self.main.has_room(&writer.main, words) || words > self.small.len();
        let (state, queue, cursor) = if skips_small {
            self.make_room_in_main(writer, words);
            (State::Main, self.main, &mut writer.main)
        } else {
            self.make_room_in_small(writer, words);
            (State::Small, self.small, &mut writer.small)
        };
        let at = queue.push(cursor, header.0.into_iter().chain(words_of(row)));
        way.link(linked(hash, state, 0, at));

        if !queue.has_room(cursor, words) {
            // What the next insertion will evict, and the header that it will read here.
            let oldest = queue.header(cursor.oldest);
            self.cache.buckets(oldest.hash())[0].prefetch();
            queue.prefetch(cursor.oldest, oldest.record_words() + HEADER_WORDS);
        }
    }

    fn make_room_in_small(&self, writer: &mut Writer, words: usize) {
        while !self.small.has_room(&writer.small, words) {
            let oldest = self.oldest(self.small, &writer.small, State::Small);
            match oldest.link {
                Some(way) if way.entry.uses() > 0 => {
                    self.make_room_in_main(writer, oldest.words);
                    let record = self.small.record(oldest.at, oldest.words);
                    let at = self.main.push(&mut writer.main, record);
                    way.unlink(linked(oldest.hash, State::Main, 0, at));
                }
                _ => oldest.evict(writer),
            }
            self.small.pop(&mut writer.small, oldest.words);
        }
    }

    fn make_room_in_main(&self, writer: &mut Writer, words: usize) {
        let mut reprieves = 0;
        while !self.main.has_room(&writer.main, words) {
            let oldest = self.oldest(self.main, &writer.main, State::Main);
            // Even a row that stays is unlinked while it moves, since it may overlap itself.
            oldest.evict(writer);
            self.main.pop(&mut writer.main, oldest.words);
            if let Some(way) = oldest.link
                && way.entry.uses() > 0
                && reprieves < REPRIEVES_MAX
            {
                reprieves += 1;
                let at = self
                    .main
                    .push(&mut writer.main, self.main.record(oldest.at, oldest.words));
                way.link(linked(oldest.hash, State::Main, way.entry.uses() - 1, at));
            }
        }
    }

    fn oldest(&self, queue: Words, cursor: &Cursor, state: State) -> Oldest<'_> {
        let at = cursor.oldest;
        let header = queue.header(at);
        let hash = header.hash();
        let link = self.cache.buckets(hash).into_iter().find_map(|bucket| {
            let mut ways = bucket.ways();
            ways.find(|way| way.entry.state() == state && way.entry.position() as usize == at)
        });
        Oldest {
            at,
            words: header.record_words(),
            hash,
            link,
        }
    }
}

impl Oldest<'_> {
    fn evict(&self, writer: &mut Writer) {
        if let Some(way) = self.link {
            writer.clock = writer.clock.wrapping_add(1);
            way.unlink(Entry::new(self.hash, State::Ghost, 0, writer.clock));
        }
    }
}

fn linked(hash: u64, state: State, uses: u64, at: usize) -> Entry {
    Entry::new(
        hash,
        state,
        uses,
        u32::try_from(at).expect("a shard has fewer than 2^32 words"),
    )
}

/// The way that a new row takes: its own ghost's; an empty one or the oldest ghost's, at home if
/// there is one; or that of a row which was never used. `None` if the row is there already, or all
/// rows there are in use.
fn choose_way<'a>(buckets: [Bucket<'a>; 2], hash: u64, clock: u32) -> Option<Way<'a>> {
    let ways = || buckets.into_iter().flat_map(Bucket::ways);
    let own = ways().find(|way| way.entry.matches(hash) && way.entry.state() != State::Empty);
    if let Some(way) = own {
        return own.filter(|_| way.entry.state() == State::Ghost);
    }
    let free = |bucket: Bucket<'a>| {
        let age = |way: Way| match way.entry.state() {
            State::Empty => Some(u32::MAX),
            State::Ghost => Some(clock.wrapping_sub(way.entry.position())),
            State::Small | State::Main => None,
        };
        bucket
            .ways()
            .max_by_key(|&way| age(way))
            .filter(|&way| age(way).is_some())
    };
    buckets.into_iter().find_map(free).or_else(|| {
        let unused = ways().filter(|way| way.entry.uses() == 0);
        unused.max_by_key(|way| way.entry.state() == State::Small)
    })
}
