//! SPDK's `nvmf_tgt` on 127.0.0.1, with no huge pages and no devices.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) const NQN: &str = "nqn.2016-06.io.spdk:tilefeed";

/// One of SPDK's programs: from the installation that was linked, or else from `PATH`.
pub(crate) fn program(name: &str) -> Command {
    let query = ["--libs-only-L", "spdk_nvme"];
    let flags = Command::new("pkg-config").args(query).output().unwrap();
    let flags = String::from_utf8(flags.stdout).unwrap();
    let folders = flags
        .split_whitespace()
        .filter_map(|it| it.strip_prefix("-L"));
    let mut paths = folders.map(|lib| Path::new(lib).join("../bin").join(name));
    Command::new(paths.find(|path| path.exists()).unwrap_or(name.into()))
}

/// What backs a namespace.
#[derive(Clone, Copy)]
pub(crate) enum Medium {
    /// A sparse file, which outlives a restart.
    File { bytes: u64, sector_bytes: u64 },
    Memory {
        bytes: u64,
        sector_bytes: u64,
        metadata_bytes: u64,
    },
}

pub(crate) struct Target {
    pub(crate) port: u16,
    /// Part of each namespace's UUID from the next start.
    pub(crate) edition: u16,
    /// The only host to admit from the next start.
    pub(crate) host: Option<&'static str>,
    cpu: usize,
    media: Vec<Medium>,
    folder: TempDir,
    process: Option<Child>,
}

impl Target {
    /// Starts a target whose namespaces count from 1. It polls on `cpu` without rest.
    pub(crate) fn new(cpu: usize, media: impl IntoIterator<Item = Medium>) -> Self {
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
        let mut target = Self {
            port: free.unwrap().port(),
            edition: 0,
            host: None,
            cpu,
            media: media.into_iter().collect(),
            folder: tempfile::tempdir().unwrap(),
            process: None,
        };
        target.start();
        target
    }

    pub(crate) fn address(&self, namespace: u32) -> PathBuf {
        format!("nvme:tcp:127.0.0.1:{}/{NQN}/{namespace}", self.port).into()
    }

    pub(crate) fn start(&mut self) {
        let [settings, rpc, log] =
            ["target.json", "rpc", "log"].map(|it| self.folder.path().join(it));
        fs::write(&settings, self.settings().to_string()).unwrap();
        let output = fs::File::create(&log).unwrap();
        let mut command = program("nvmf_tgt");
        command
            .args([
                "--no-huge",
                "--no-pci",
                "-s",
                "1024",
                "-m",
                &format!("[{}]", self.cpu),
            ])
            // Each of these would leave a file behind when the target is killed.
            .args(["--disable-cpumask-locks", "--num-trace-entries", "0"])
            .env("RUNTIME_DIRECTORY", self.folder.path())
            .args([Path::new("-r"), &rpc, Path::new("--json"), &settings])
            .stdout(output.try_clone().unwrap())
            .stderr(output);
        let started = command
            .spawn()
            .expect("nvmf_tgt is beside SPDK's libraries or on PATH");
        let (process, start) = (self.process.insert(started), Instant::now());

        // The listener is set up last.
        while TcpStream::connect(("127.0.0.1", self.port)).is_err() {
            let hopeful = process.try_wait().unwrap().is_none() && start.elapsed().as_secs() < 60;
            assert!(hopeful, "{}", fs::read_to_string(&log).unwrap());
            thread::sleep(Duration::from_millis(10));
        }
        // Its port opens a moment before the subsystem is told of it.
        thread::sleep(Duration::from_millis(100));
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub(crate) fn signal(&self, signal: Signal) {
        let id = self.process.as_ref().unwrap().id();
        kill(Pid::from_raw(id.cast_signed()), signal).unwrap();
    }

    fn settings(&self) -> Value {
        let call = |method, params| json!({"method": method, "params": params});
        let open_to_all = self.host.is_none();
        let subsystem = json!({"nqn": NQN, "allow_any_host": open_to_all, "max_namespaces": 128});
        let mut devices = Vec::new();
        let mut fabric = vec![
            call("nvmf_create_transport", json!({"trtype": "TCP"})),
            call("nvmf_create_subsystem", subsystem),
        ];
        for (&medium, id) in self.media.iter().zip(1..) {
            let name = format!("medium{id}");
            devices.push(match medium {
                Medium::File {
                    bytes,
                    sector_bytes,
                } => {
                    let path = self.folder.path().join(&name);
                    let file = fs::File::options().append(true).create(true).open(&path);
                    file.unwrap().set_len(bytes).unwrap();
                    let params =
                        json!({"name": name, "filename": path, "block_size": sector_bytes});
                    call("bdev_aio_create", params)
                }
                Medium::Memory {
                    bytes,
                    sector_bytes,
                    metadata_bytes,
                } => call(
                    "bdev_malloc_create",
                    json!({
                        "name": name,
                        "num_blocks": bytes / sector_bytes,
                        "block_size": sector_bytes,
                        "md_size": metadata_bytes,
                        "md_interleave": metadata_bytes > 0,
                    }),
                ),
            });
            let uuid = format!("00000000-{:04x}-4000-8000-{id:012x}", self.edition);
            let namespace = json!({"bdev_name": name, "nsid": id, "uuid": uuid});
            let params = json!({"nqn": NQN, "namespace": namespace});
            fabric.push(call("nvmf_subsystem_add_ns", params));
        }
        let admit = |host| call("nvmf_subsystem_add_host", json!({"nqn": NQN, "host": host}));
        fabric.extend(self.host.map(admit));
        let port = self.port.to_string();
        let place =
            json!({"trtype": "TCP", "adrfam": "IPv4", "traddr": "127.0.0.1", "trsvcid": port});
        let listener = json!({"nqn": NQN, "listen_address": place});
        fabric.push(call("nvmf_subsystem_add_listener", listener));
        json!({"subsystems": [
            {"subsystem": "bdev", "config": devices},
            {"subsystem": "nvmf", "config": fabric},
        ]})
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The CPUs that the calling thread may run on.
pub(crate) fn allowed_cpus() -> Vec<usize> {
    let set = nix::sched::sched_getaffinity(Pid::from_raw(0)).unwrap();
    let cpus = 0..nix::sched::CpuSet::count();
    cpus.filter(|&cpu| set.is_set(cpu).unwrap()).collect()
}
