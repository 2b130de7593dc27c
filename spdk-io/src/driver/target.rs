//! Where a controller is.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::mpsc;
use std::time::Duration;

use tilefeed_core::host::Thread;

use super::fault::Fault;
use super::machine;
use crate::address::Transport;

/// A controller's place, with one spelling for each that SPDK takes to be the same.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Tcp { socket: SocketAddr, nqn: String },
    Pcie(String),
}

impl Target {
    pub(super) fn find(transport: &Transport, timeout: Duration) -> io::Result<Self> {
        match transport {
            Transport::Tcp { host, port, nqn } => Ok(Self::Tcp {
                socket: match host.parse::<IpAddr>() {
                    Ok(ip) => SocketAddr::new(ip, *port),
                    Err(_) => resolve(host, *port, timeout).map_err(|cause| {
                        Fault::while_doing(format_args!("cannot find host {host}"), &cause)
                    })?,
                },
                nqn: nqn.clone(),
            }),
            Transport::Pcie(place) => {
                machine::check_drive(machine::root(), place)?;
                Ok(Self::Pcie(place.clone()))
            }
        }
    }

    /// Sees whether anything listens. SPDK connects while it holds a lock that every controller
    /// needs, so a host that is down must not get that far.
    pub(super) fn knock(&self, timeout: Duration) -> Result<(), Fault> {
        if let Self::Tcp { socket, .. } = self {
            TcpStream::connect_timeout(socket, timeout).map_err(|cause| {
                Fault::while_doing(format_args!("cannot connect to {socket}"), &cause)
            })?;
        }
        Ok(())
    }

    pub(super) fn transport_id(&self) -> String {
        match self {
            Self::Tcp { socket, nqn } => format!(
                "trtype:TCP adrfam:{} traddr:{} trsvcid:{} subnqn:{nqn}",
                if socket.is_ipv4() { "IPv4" } else { "IPv6" },
                socket.ip(),
                socket.port()
            ),
            Self::Pcie(place) => format!("trtype:PCIe traddr:{place}"),
        }
    }

    /// What a failure to attach most often means.
    pub(super) fn refusal(&self) -> String {
        match self {
            Self::Tcp { socket, nqn } => {
                format!("{socket} does not serve {nqn} over NVMe/TCP, or not to this host")
            }
            Self::Pcie(place) => format!(
                "cannot attach drive {place}; another process may have it, or this one may lack \
                 access to /dev/vfio or enough `ulimit -l`"
            ),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { socket, nqn } => write!(f, "nvme:tcp:{socket}/{nqn}"),
            Self::Pcie(place) => write!(f, "nvme:pcie:{place}"),
        }
    }
}

/// The host's first IPv4 address, or else its first. The C library's resolver takes no timeout,
/// so it runs on a thread that can be left behind.
fn resolve(host: &str, port: u16, timeout: Duration) -> io::Result<SocketAddr> {
    let (reply, answer) = mpsc::channel();
    let query = (host.to_owned(), port);
    let look_up = move || drop(reply.send(query.to_socket_addrs()));
    Thread::spawn("tilefeed-spdk", look_up)?;
    let sockets = answer
        .recv_timeout(timeout)
        .or(Err(ErrorKind::TimedOut))??;
    let first = sockets.min_by_key(SocketAddr::is_ipv6);
    first.ok_or_else(|| ErrorKind::NotFound.into())
}
