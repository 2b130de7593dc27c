//! A store on a faulty disk, beside the model. Each method does one thing that a program could,
//! and panics if the outcome breaks a promise:
//!
//! - rows that are delivered are those of the state that was served when they were asked for;
//! - after an open, a refresh or a new writer, that state is the last acknowledged one, or one
//!   whose pack or commit has failed since;
//! - an error has a cause: a fault meanwhile, lasting damage, or a rule that the docs state.

mod client;

use std::fmt::Display;
use std::sync::Arc;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use tilefeed::internal::DriveSet;
use tilefeed::{Error, Keys, Packer, Repaired, Repairer, SourceOptions, Verified};
use tilefeed_faulty::{Disk, Loss, Odds};

pub(crate) use self::client::Client;
use crate::model::{DEFAULT_ROW, KEYED, NAMES, PLACED, State, WIDE};

/// Names that begin with `dev` are devices.
pub(crate) const PATHS: [&str; 6] = [
    "a",
    "dev0",
    "mirror:a,b",
    "mirror:dev0,dev1",
    "stripe:a,b",
    "stripe:dev0,dev1",
];
pub(crate) const DEVICE_BYTES: usize = 768 << 10;

pub(crate) struct Rig {
    pub(crate) disk: Disk,
    pub(crate) rng: Xoshiro256PlusPlus,
    pub(crate) path: &'static str,
    pub(crate) placed_rows: u64,
    pub(crate) has_progress_thread: bool,
    /// Says what each step does, and how it ends.
    pub(crate) is_talking: bool,
    pub(crate) counts: Counts,
    /// By serial number.
    states: Vec<State>,
    /// The acknowledged state, and those in doubt since.
    possible: Vec<usize>,
    /// No pack has ended yet, or one has failed that could not be atomic.
    is_unpacked: bool,
    /// Grows whenever pages that an open store reads may have been written over.
    overwrites: u32,
    /// Grows whenever a store may have been replaced under its writer.
    packs: u32,
    /// A compaction has failed, and the next writer may carry on from the generation before it.
    is_compaction_in_doubt: bool,
    /// A mirror is missing, or may have been copied with damage.
    had_scars: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Counts {
    pub(crate) right_lookups: u64,
    pub(crate) commits: u64,
    pub(crate) compactions: u64,
    pub(crate) errors: u64,
}

impl Rig {
    pub(crate) fn new(seed: u64, path: &'static str, placed_rows: u64) -> Self {
        let rig = Self {
            disk: Disk::new(seed),
            rng: Xoshiro256PlusPlus::seed_from_u64(!seed),
            path,
            placed_rows,
            has_progress_thread: false,
            is_talking: false,
            counts: Counts::default(),
            states: Vec::new(),
            possible: Vec::new(),
            is_unpacked: true,
            overwrites: 0,
            packs: 0,
            is_compaction_in_doubt: false,
            had_scars: false,
        };
        for device in rig.drives().filter(|name| name.starts_with("dev")) {
            rig.disk.plug_in(device, DEVICE_BYTES);
        }
        rig
    }

    /// With a store that was packed without a fault.
    pub(crate) fn packed(seed: u64, path: &'static str, placed_rows: u64) -> Self {
        let mut rig = Self::new(seed, path, placed_rows);
        assert!(rig.pack(false));
        rig
    }

    pub(crate) fn drives(&self) -> impl Iterator<Item = &'static str> + use<> {
        let paths = DriveSet::parse(self.path.as_ref())
            .unwrap()
            .paths()
            .to_vec();
        paths.into_iter().map(|path| path.to_str().unwrap())
    }

    pub(crate) fn say(&self, words: impl Display) {
        if self.is_talking {
            eprintln!("{words}");
        }
    }

    /// `has_writer` says whether some client has one.
    pub(crate) fn pack(&mut self, has_writer: bool) -> bool {
        let (serial, faults) = (self.states.len(), self.disk.tally().faults);
        let state = State::packed(serial, self.placed_rows);
        let source = |table: usize| {
            let name = format!("{}.npy", NAMES[table]);
            self.disk.put(&name, state.npy(table));
            SourceOptions::new().storage(self.storage()).open(name)
        };
        let sources: Result<Vec<_>, _> = [PLACED, KEYED, WIDE].map(source).into_iter().collect();
        let (placement, ids) = (state.placement(&mut self.rng), state.all_ids());
        let keys = Keys::new(&ids[KEYED]).unwrap().default_row(&DEFAULT_ROW);
        let window_bytes = 4096 << self.rng.random_range(0..8);
        let outcome = sources.and_then(|sources| {
            (Packer::new().storage(self.storage()).overwrite(true))
                .window_bytes(window_bytes)
                .table(&sources[PLACED], Some(&placement))
                .keyed_table(&sources[KEYED], None, &keys)
                .table(&sources[WIDE], None)
                .write(self.path, |_, _| {})
        });
        self.states.push(state);
        if !matches!(outcome, Err(Error::Locked { .. })) {
            self.possible.push(serial);
            self.is_unpacked |= self.path != "a";
            self.overwrites += u32::from(self.path.contains("dev"));
            self.packs += 1;
        }
        let is_done = self.judge("pack", outcome, faults, has_writer).is_some();
        if is_done {
            (self.possible, self.is_unpacked) = (vec![serial], false);
        }
        is_done
    }

    pub(crate) fn repair(&mut self, has_writer: bool) -> Option<Repaired> {
        let (repairer, path) = (Repairer::new().storage(self.storage()), self.path);
        let faults = self.disk.tally().faults;
        let is_excused = self.is_unpacked || has_writer;
        let repaired = self.attempt("repair", is_excused, || repairer.repair(path, |_, _| {}));
        if self.disk.tally().faults > faults || self.has_scars() {
            // It may have compacted, or copied a mirror through a lying read.
            self.overwrites += u32::from(self.path != "a");
            self.is_compaction_in_doubt = true;
            self.had_scars |= self.is_unpacked;
        }
        repaired
    }

    /// Every client must have been dropped.
    pub(crate) fn cut_power(&mut self, loss: Loss) {
        self.say(format_args!("cut the power: {loss:?}"));
        self.disk.cut_power(loss);
    }

    /// Ends the faults.
    pub(crate) fn calm(&mut self) {
        self.disk.heal();
        self.disk.set_odds(Odds::default());
        self.disk.set_free_bytes(None);
    }

    /// After a loss of power on a calm disk, the store has all that was acknowledged, and takes
    /// more. If one drive of a mirror is scarred, that holds after a repair.
    pub(crate) fn assert_recovers(&mut self, loss: Loss) {
        self.calm();
        self.cut_power(loss);
        let scarred: Vec<_> = self
            .drives()
            .filter(|it| self.disk.is_scarred(it))
            .collect();
        let is_covered = self.path.starts_with("mirror") && scarred.len() == 1;
        if is_covered && !self.is_unpacked && !self.had_scars {
            // A scar excuses any error, so the sound drive's worth is asserted here.
            let mut client = self.open().expect("a mirror with a sound drive opens");
            assert!(self.look_up_all(&mut client), "a mirror has lost rows");
            drop(client);
            self.assert_repaired(scarred[0]);
            self.assert_serves();
        } else if !self.is_unpacked && scarred.is_empty() && !self.had_scars {
            self.assert_serves();
        } else {
            self.repair(false);
            if let Some(mut client) = self.open() {
                self.look_up_all(&mut client);
            }
        }
        assert_eq!(self.disk.tally().open_files, 0, "files were left open");
    }

    /// Whatever may have happened to the drives, the store has all its rows, and takes more.
    pub(crate) fn assert_serves(&mut self) {
        let mut client = self.open().expect("the store does not open");
        assert!(self.look_up_all(&mut client), "rows are lost");
        self.take_writer(&mut client, None);
        // A device may be full.
        assert!(client.writer.is_some(), "the store takes no writer");
        assert!(self.commit(&mut client) || self.path.contains("dev"));
        drop(client);
        self.cut_power(Loss::All);
        let mut client = self.open().expect("the store does not open again");
        assert!(self.look_up_all(&mut client), "rows are lost");
    }

    /// A drive that no longer opens is replaced, as the docs advise.
    fn assert_repaired(&mut self, scarred: &str) {
        let left = self.repair(false).map(|it| it.left);
        if !left.as_ref().is_some_and(Verified::is_sound) {
            let drives = self.open().expect("it opened before").store.drives();
            let is_left_out = drives.iter().any(|it| it.trouble.is_some());
            assert!(is_left_out, "a drive that opens is not mended: {left:?}");
            self.replace(scarred);
            let left = self.repair(false).expect("a mirror is repaired").left;
            assert!(left.is_sound(), "{left:?}");
        }
    }

    /// Removes a file, or blanks a device.
    pub(crate) fn replace(&mut self, drive: &str) {
        self.say(format_args!("replace {drive}"));
        self.had_scars = true;
        match drive.starts_with("dev") {
            true => self.disk.plug_in(drive, DEVICE_BYTES),
            false => self.disk.remove(drive),
        }
    }

    pub(crate) fn storage(&self) -> Arc<Disk> {
        Arc::new(self.disk.clone())
    }

    /// Says that the batches after this one have been given up.
    pub(crate) fn expect_batch(&mut self, batch: u64) {
        let serial = self.states.iter().rposition(|state| state.batch == batch);
        self.possible = vec![serial.unwrap()];
    }

    fn has_scars(&self) -> bool {
        self.had_scars || self.drives().any(|drive| self.disk.is_scarred(drive))
    }

    fn attempt<T>(
        &mut self,
        what: &str,
        is_excused: bool,
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Option<T> {
        let faults = self.disk.tally().faults;
        self.judge(what, work(), faults, is_excused)
    }

    fn judge<T>(
        &mut self,
        what: &str,
        outcome: Result<T, Error>,
        faults_before: u64,
        is_excused: bool,
    ) -> Option<T> {
        let faults = self.disk.tally().faults - faults_before;
        match &outcome {
            Ok(_) => self.say(format_args!("{what}, with {faults} faults: done")),
            Err(error) => {
                self.say(format_args!("{what}, with {faults} faults: {error}"));
                let has_cause = faults > 0 || is_excused || self.disk.tally().scars > 0;
                assert!(
                    has_cause || self.had_scars,
                    "cannot {what}, for no reason: {error}"
                );
                self.counts.errors += 1;
            }
        }
        outcome.ok()
    }
}
