//! Which addresses a name may resolve to. Whoever controls a destination's DNS could otherwise point it into the cluster.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use anyhow::{Context, Result, bail};

use crate::shared::config::Destination;
use crate::shared::env::env_var;

#[derive(Debug, PartialEq, Eq)]
enum Reach {
    Public,
    Private,
    /// This pod, its node's metadata or its credentials.
    Local,
}

/// The IPv4 address inside a mapped, NAT64 or 6to4 one.
fn embedded(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        [0, 0, 0, 0, 0, 0 | 0xffff, ..] | [0x64, 0xff9b, ..] => Some(Ipv4Addr::from_bits(address.to_bits() as u32)),
        [0x2002, high, low, ..] => Some(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low))),
        _ => None,
    }
}

/// `neighbours` are addresses of the cluster, whose ranges may look public: on EKS, IPv6 pods' do.
fn reach(address: IpAddr, neighbours: &[IpAddr]) -> Reach {
    let is_near = |other: &IpAddr| match (address, other) {
        (IpAddr::V4(a), IpAddr::V4(b)) => a.to_bits() >> 16 == b.to_bits() >> 16,
        (IpAddr::V6(a), IpAddr::V6(b)) => a.to_bits() >> 72 == b.to_bits() >> 72,
        _ => false,
    };
    match address {
        IpAddr::V6(v6) if let Some(v4) = embedded(v6) => reach(v4.into(), neighbours),
        IpAddr::V4(v4) if v4.is_loopback() || v4.is_link_local() || matches!(v4.octets(), [0 | 224.., ..]) => {
            Reach::Local
        }
        // fd00:ec2::/32 holds instance metadata and Pod Identity.
        IpAddr::V6(v6)
            if v6.is_unicast_link_local() || v6.is_multicast() || matches!(v6.segments(), [0xfd00, 0xec2, ..]) =>
        {
            Reach::Local
        }
        IpAddr::V4(v4)
            if v4.is_private() || matches!(v4.octets(), [100, 64..=127, ..] | [198, 18 | 19, ..] | [192, 0, 0, _]) =>
        {
            Reach::Private
        }
        IpAddr::V6(v6) if v6.segments()[0] & 0xe000 != 0x2000 => Reach::Private,
        _ if neighbours.iter().any(is_near) => Reach::Private,
        _ => Reach::Public,
    }
}

/// The API server's Service address, and this pod's own, which connecting a UDP socket reveals without sending anything.
fn neighbours() -> Vec<IpAddr> {
    let api = env_var("KUBERNETES_SERVICE_HOST").and_then(|host| host.parse::<IpAddr>().ok());
    let own = api.and_then(|api| {
        let socket = UdpSocket::bind(if api.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
        socket.connect((api, 443)).and_then(|()| socket.local_addr()).ok()
    });
    api.into_iter().chain(own.map(|own| own.ip())).collect()
}

fn check(destination: &Destination, address: IpAddr, neighbours: &[IpAddr]) -> Result<()> {
    let by_address =
        destination.host.parse() == Ok(address) || (destination.host == "localhost" && address.is_loopback());
    match reach(address, neighbours) {
        Reach::Local if !(destination.private && by_address) => bail!(
            "{} resolves to {address}, a loopback or link-local address, which the operator has not named",
            destination.host
        ),
        Reach::Private if !destination.private => bail!(
            "{} resolves to {address}, a private or cluster address, and the operator has not marked it private",
            destination.host
        ),
        _ => Ok(()),
    }
}

/// The caller connects to exactly these, so a second answer from DNS cannot differ from the one that was checked.
pub async fn resolve(destination: &Destination) -> Result<Vec<SocketAddr>> {
    let found = tokio::net::lookup_host((destination.host.as_str(), destination.port)).await;
    let (addresses, neighbours) =
        (Vec::from_iter(found.with_context(|| format!("resolve {}", destination.host))?), neighbours());
    addresses.iter().try_for_each(|address| check(destination, address.ip(), &neighbours))?;
    Ok(addresses)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(host: &str, private: bool, address: &str) -> bool {
        let destination = Destination { tls: true, host: host.into(), port: 443, private, credential: None };
        check(&destination, address.parse().unwrap(), &["2001:db8:1:100::5".parse().unwrap()]).is_ok()
    }

    #[test]
    fn inner_addresses_need_naming_in_any_spelling() {
        for local in [
            "127.0.0.1",
            "::1",
            "0.0.0.0",
            "::",
            "169.254.0.1",
            "::ffff:127.0.0.1",
            "64:ff9b::a9fe:1",
            "2002:7f00:1::",
            "fe80::1",
            "fd00:ec2::1",
        ] {
            assert!(
                !allowed("api.example", true, local) && !allowed(local, false, local) && allowed(local, true, local),
                "{local}"
            );
        }
        for private in ["10.0.0.1", "172.20.0.1", "100.64.0.1", "fd12::1", "::ffff:192.168.0.1", "2001:db8:1:1ff::9"] {
            assert!(!allowed("api.example", false, private) && allowed("api.example", true, private), "{private}");
        }
        assert!(allowed("api.example", false, "203.0.113.7") && allowed("api.example", false, "2001:db8:2::1"));
    }
}
