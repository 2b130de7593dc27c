//! A stand-in for the shim, with drives in memory, that enforces SPDK's rules.
//!
//! It is as awkward as the rules allow. Commands finish late and out of order, their data moves
//! only then, a pair fills early, transfers are short, and a write is lost in a crash unless it
//! was flushed. Each broken rule is recorded, and fails the test when its [`Drive`] is dropped.

mod rules;
pub(super) mod shim;

use std::collections::{BTreeMap, HashMap};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{fs, mem, thread};

use super::lock;
use super::target::Target;

/// The longest command, in bytes.
const TRANSFER_BYTES: u32 = 8192;
/// The most commands that a pair takes, however many slots it has.
const PAIR_CAPACITY: usize = 24;

static WORLD: Mutex<World> = Mutex::new(World {
    started: None,
    dma: BTreeMap::new(),
    drives: BTreeMap::new(),
});

struct World {
    /// The process that started the environment.
    started: Option<u32>,
    /// The length of each block, by address.
    dma: BTreeMap<usize, usize>,
    /// By transport id.
    drives: BTreeMap<String, Model>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Health {
    #[default]
    Well,
    /// Answers nothing, and reports nothing.
    Frozen,
    /// Its connections are closed, and it takes no more.
    Dead,
}

#[derive(Default)]
pub(super) struct Model {
    pub(super) health: Health,
    pub(super) namespaces: BTreeMap<u32, Space>,
    pub(super) pairs_max: usize,
    /// It hangs up if it is not tended for this long.
    pub(super) keep_alive: Option<Duration>,
    /// Commands that start at this byte never finish.
    pub(super) black_hole: Option<u64>,
    /// Commands that start at this byte fail with a media error.
    pub(super) bad_sector: Option<u64>,
    /// A poll that finishes a command finishes only one, and the next poll none: as when a
    /// socket has room for little.
    pub(super) trickles: bool,
    /// It stays on the bus when halted.
    pub(super) unstoppable: bool,
    pub(super) attached: bool,
    pub(super) attachments: usize,
    pub(super) pairs: usize,
    pub(super) host_nqn: Option<String>,
    broken_rules: Vec<&'static str>,
    /// The addresses of buffers that it may yet use.
    in_use: Vec<usize>,
    /// Whether the controller that is attached has lost its connection.
    severed: bool,
    halted: bool,
    tended: Option<Instant>,
}

#[derive(Clone)]
pub(super) struct Space {
    pub(super) bytes: u64,
    pub(super) sector_bytes: u32,
    pub(super) metadata_bytes: u32,
    pub(super) zoned: bool,
    pub(super) identity: u8,
    durable: HashMap<u64, Vec<u8>>,
    cached: HashMap<u64, Vec<u8>>,
}

impl Space {
    pub(super) fn new(bytes: u64, sector_bytes: u32) -> Self {
        Self {
            bytes,
            sector_bytes,
            metadata_bytes: 0,
            zoned: false,
            identity: 0,
            durable: HashMap::new(),
            cached: HashMap::new(),
        }
    }
}

impl Model {
    pub(super) fn crash(&mut self) {
        (self.health, self.severed) = (Health::Dead, true);
        for space in self.namespaces.values_mut() {
            space.cached.clear();
        }
    }

    fn require(&mut self, kept: bool, rule: &'static str) -> bool {
        if !kept {
            self.broken_rules.push(rule);
        }
        kept
    }

    fn is_lost(&mut self) -> bool {
        let neglected = self.tended.zip(self.keep_alive);
        self.severed |= neglected.is_some_and(|(last, limit)| last.elapsed() > limit);
        self.severed || self.halted
    }
}

/// A test's own drive. It starts with one namespace of 1 MiB.
pub(super) struct Drive {
    target: Target,
}

impl Drive {
    pub(super) fn tcp() -> Self {
        // The driver knocks before it attaches.
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = listener.local_addr().unwrap();
        thread::spawn(move || listener.incoming().for_each(drop));
        let nqn = "nqn.2016-06.io.spdk:stand-in".to_owned();
        Self::new(Target::Tcp { socket, nqn })
    }

    pub(super) fn pcie() -> Self {
        static DOMAIN: AtomicU32 = AtomicU32::new(1);
        let place = format!("{:04x}:01:00.0", DOMAIN.fetch_add(1, Relaxed));
        let device = root().join("sys/bus/pci/devices").join(&place);
        if !device.join("driver").is_symlink() {
            fs::create_dir_all(&device).unwrap();
            fs::write(device.join("class"), "0x010802\n").unwrap();
            symlink("vfio-pci", device.join("driver")).unwrap();
        }
        Self::new(Target::Pcie(place))
    }

    fn new(target: Target) -> Self {
        let model = Model {
            namespaces: [(1, Space::new(1 << 20, 512))].into(),
            pairs_max: 64,
            ..Model::default()
        };
        lock(&WORLD).drives.insert(target.transport_id(), model);
        Self { target }
    }

    pub(super) fn address(&self, namespace: u32) -> PathBuf {
        format!("{}/{namespace}", self.target).into()
    }

    pub(super) fn with<T>(&self, visit: impl FnOnce(&mut Model) -> T) -> T {
        let mut world = lock(&WORLD);
        visit(world.drives.get_mut(&self.target.transport_id()).unwrap())
    }

    fn take_broken_rules(&self) -> Vec<&'static str> {
        self.with(|model| mem::take(&mut model.broken_rules))
    }
}

impl Drop for Drive {
    fn drop(&mut self) {
        let broken = self.take_broken_rules();
        assert!(broken.is_empty() || thread::panicking(), "{broken:?}");
    }
}

/// A machine with huge pages, in a folder beside the test program.
pub(super) fn root() -> &'static Path {
    static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
        let root = std::env::current_exe().unwrap().with_extension("machine");
        let pages = root.join("sys/kernel/mm/hugepages/hugepages-2048kB");
        if !root.join("proc/mounts").exists() {
            fs::create_dir_all(&pages).unwrap();
            fs::create_dir_all(root.join("proc")).unwrap();
            fs::write(pages.join("free_hugepages"), "512\n").unwrap();
            fs::write(root.join("proc/mounts"), "none /huge hugetlbfs rw 0 0\n").unwrap();
        }
        root
    });
    &ROOT
}
