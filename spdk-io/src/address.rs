//! The names of namespaces.

use std::io;
use std::net::Ipv6Addr;
use std::path::Path;

use crate::invalid;

const SCHEME: &str = "nvme:";
const DISCOVERY_NQN: &str = "nqn.2014-08.org.nvmexpress.discovery";
const NQN_BYTES_MAX: usize = 223;

/// Whether `path` is meant for [`Spdk`](crate::Spdk): it starts with `nvme:`. It may still be
/// malformed. Write `./nvme:x` for a file of such a name.
#[must_use]
pub fn is_address(path: &Path) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    bytes.starts_with(SCHEME.as_bytes())
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) transport: Transport,
    pub(crate) namespace: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    Tcp {
        host: String,
        port: u16,
        nqn: String,
    },
    /// As sysfs spells it.
    Pcie(String),
}

impl Address {
    pub(crate) fn parse(path: &Path) -> io::Result<Self> {
        let text = path.to_str().ok_or_else(|| "it is not UTF-8".to_owned());
        text.and_then(parse).map_err(|cause| {
            invalid(format!(
                "bad NVMe address: {cause}; write nvme:tcp:HOST:PORT/NQN[/NSID] or \
                 nvme:pcie:0000:01:00.0[/NSID]"
            ))
        })
    }
}

fn parse(text: &str) -> Result<Address, String> {
    let text = text.strip_prefix(SCHEME).ok_or("it lacks `nvme:`")?;
    let (kind, rest) = text.split_once(':').unwrap_or((text, ""));
    let mut parts = rest.split('/');
    let place = parts.next().unwrap_or_default();
    let transport = match kind {
        "tcp" => tcp(place, parts.next().unwrap_or_default())?,
        "pcie" => pcie(place).ok_or_else(|| format!("{place:?} is not a PCI address"))?,
        _ => return Err(format!("there is no transport {kind:?}")),
    };
    let namespace = match parts.next() {
        None => 1,
        // The largest number means every namespace at once.
        Some(id) => number(id, 10)
            .filter(|id| (1..u32::MAX).contains(id))
            .ok_or_else(|| format!("{id:?} is not a namespace number, which counts from 1"))?,
    };
    match parts.next() {
        Some(_) => Err("something follows the namespace number".to_owned()),
        None => Ok(Address {
            transport,
            namespace,
        }),
    }
}

fn tcp(place: &str, nqn: &str) -> Result<Transport, String> {
    let split = place.rsplit_once(':').filter(|_| !place.ends_with(']'));
    let (host, port) = split.ok_or("it has no port")?;
    let port = number(port, 10)
        .and_then(|port| u16::try_from(port).ok())
        .filter(|&port| port != 0)
        .ok_or_else(|| format!("{port:?} is not a port"))?;

    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    let host = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => inner,
        None if !host.is_empty() && host.bytes().all(in_name) => host,
        _ => return Err(format!("{host:?} is not a name, IPv4 or [IPv6] address")),
    };
    if nqn.is_empty() {
        return Err("it has no NQN".to_owned());
    }
    if nqn == DISCOVERY_NQN {
        return Err("the discovery service has no namespaces".to_owned());
    }
    check_nqn(nqn)?;
    Ok(Transport::Tcp {
        host: host.to_owned(),
        port,
        nqn: nqn.to_owned(),
    })
}

/// A space would let the name add fields to SPDK's transport id.
pub(crate) fn check_nqn(nqn: &str) -> Result<(), String> {
    if nqn.len() > NQN_BYTES_MAX {
        Err(format!("an NQN has at most {NQN_BYTES_MAX} bytes"))
    } else if nqn.is_empty() || nqn.chars().any(|it| it.is_whitespace() || it.is_control()) {
        Err(format!("{nqn:?} is not an NQN"))
    } else {
        Ok(())
    }
}

/// `[DOMAIN:]BUS:DEVICE.FUNCTION`, as `lspci` prints it.
fn pcie(place: &str) -> Option<Transport> {
    let (rest, function) = place.split_once('.')?;
    let (rest, device) = rest.rsplit_once(':')?;
    let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
    let field = |text, largest| number(text, 16).filter(|&value| value <= largest);
    Some(Transport::Pcie(format!(
        "{:04x}:{:02x}:{:02x}.{:x}",
        field(domain, u32::MAX)?,
        field(bus, 0xff)?,
        field(device, 0x1f)?,
        field(function, 7)?
    )))
}

fn number(text: &str, radix: u32) -> Option<u32> {
    let value = u32::from_str_radix(text, radix).ok();
    value.filter(|_| !text.starts_with('+'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read() {
        let tcp = |host: &str| Transport::Tcp {
            host: host.to_owned(),
            port: 4420,
            nqn: "nqn.2016-06.io.spdk:a".to_owned(),
        };
        let pcie = |place: &str| Transport::Pcie(place.to_owned());
        for (text, transport, namespace) in [
            (
                "tcp:127.0.0.1:4420/nqn.2016-06.io.spdk:a",
                tcp("127.0.0.1"),
                1,
            ),
            (
                "tcp:localhost:4420/nqn.2016-06.io.spdk:a/7",
                tcp("localhost"),
                7,
            ),
            ("tcp:[::1]:4420/nqn.2016-06.io.spdk:a", tcp("::1"), 1),
            ("pcie:0000:01:00.0", pcie("0000:01:00.0"), 1),
            ("pcie:5E:1f.7/2", pcie("0000:5e:1f.7"), 2),
            ("pcie:10000:01:00.0", pcie("10000:01:00.0"), 1),
        ] {
            let address = parse(&format!("nvme:{text}")).unwrap();
            assert_eq!(
                (address.transport, address.namespace),
                (transport, namespace)
            );
        }
    }

    #[test]
    fn each_mistake_is_named() {
        let long = format!("nvme:tcp:h:1/{}", "n".repeat(224));
        for (text, words) in [
            ("store.tf", "lacks `nvme:`"),
            ("nvme:", "no transport \"\""),
            ("nvme:rdma:h:1/n", "no transport \"rdma\""),
            ("nvme:tcp:h/n", "no port"),
            ("nvme:tcp:[::1]/n", "no port"),
            ("nvme:tcp:h:0/n", "\"0\" is not a port"),
            ("nvme:tcp:h:65536/n", "not a port"),
            ("nvme:tcp:h:+1/n", "not a port"),
            ("nvme:tcp::1/n", "not a name"),
            ("nvme:tcp:::1:4420/n", "[IPv6]"),
            ("nvme:tcp:h:1", "no NQN"),
            ("nvme:tcp:h:1/n trtype:PCIe", "not an NQN"),
            ("nvme:tcp:h:1/n\0", "not an NQN"),
            (&long, "223 bytes"),
            (
                "nvme:tcp:h:1/nqn.2014-08.org.nvmexpress.discovery",
                "discovery",
            ),
            ("nvme:tcp:h:1/n/0", "counts from 1"),
            ("nvme:tcp:h:1/n/4294967295", "namespace number"),
            ("nvme:tcp:h:1/n/", "namespace number"),
            ("nvme:tcp:h:1/n/1/2", "follows"),
            ("nvme:pcie:", "not a PCI address"),
            ("nvme:pcie:0000:01:20.0", "not a PCI address"),
            ("nvme:pcie:0000:01:00.8", "not a PCI address"),
        ] {
            let error = Address::parse(Path::new(text)).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::InvalidInput);
            assert!(error.to_string().contains(words), "{text}: {error}");
            assert_eq!(is_address(Path::new(text)), text != "store.tf");
        }
    }
}
