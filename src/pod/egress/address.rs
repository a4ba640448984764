//! Which addresses a destination may resolve to. Whoever controls its DNS could otherwise point it into the cluster.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::shared::config::Destination;

const fn v4(octets: [u8; 4], prefix: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::from_octets(octets), prefix))
}

/// A range whose first two segments are these.
const fn v6(first: u16, second: u16, prefix: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix))
}

const LOCAL_RANGES: [IpNet; 7] = [
    v4([0, 0, 0, 0], 8),      // This host.
    v4([127, 0, 0, 0], 8),    // Loopback.
    v4([169, 254, 0, 0], 16), // Link-local, which holds instance metadata and Pod Identity.
    v4([224, 0, 0, 0], 3),    // Multicast, reserved and broadcast.
    v6(0xfd00, 0xec2, 32),    // Instance metadata and Pod Identity.
    v6(0xfe80, 0, 10),        // Link-local.
    v6(0xff00, 0, 8),         // Multicast.
];
const PRIVATE_RANGES: [IpNet; 6] = [
    v4([10, 0, 0, 0], 8),
    v4([172, 16, 0, 0], 12),
    v4([192, 168, 0, 0], 16),
    v4([100, 64, 0, 0], 10), // Shared address space, which clusters use for pods.
    v4([192, 0, 0, 0], 24),  // Protocol assignments.
    v4([198, 18, 0, 0], 15), // Benchmarking.
];
/// No other IPv6 address is public.
const GLOBAL_UNICAST: IpNet = v6(0x2000, 0, 3);
/// The range around a known address of the cluster that counts as the cluster's. These are the sizes of a VPC.
const CLUSTER_PREFIX_V4: u8 = 16;
const CLUSTER_PREFIX_V6: u8 = 56;

#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error("{host} resolves to {address}, a loopback or link-local address, which the operator has not named")]
    Local { host: String, address: IpAddr },
    #[error("{host} resolves to {address}, a private or cluster address, and the operator has not marked it private")]
    Private { host: String, address: IpAddr },
}

#[derive(Debug, PartialEq, Eq)]
enum Scope {
    Public,
    Private,
    /// This pod, its node's metadata or its credentials.
    Local,
}

/// The ranges around the API server's Service and around this pod. They may look public, as IPv6 pods' do on EKS.
pub fn cluster_ranges(api_server: IpAddr) -> Vec<IpNet> {
    let known = std::iter::once(api_server).chain(own_address(api_server));
    known.map(range_around).collect()
}

pub fn check(destination: &Destination, address: IpAddr, cluster: &[IpNet]) -> Result<(), AddressError> {
    let host = destination.host.clone();
    let is_named = host.parse() == Ok(address) || (host == "localhost" && address.is_loopback());
    match scope(address, cluster) {
        Scope::Public => Ok(()),
        Scope::Private if destination.private => Ok(()),
        Scope::Private => Err(AddressError::Private { host, address }),
        Scope::Local if destination.private && is_named => Ok(()),
        Scope::Local => Err(AddressError::Local { host, address }),
    }
}

fn scope(address: IpAddr, cluster: &[IpNet]) -> Scope {
    let address = unwrap_ipv4(address);
    let is_in = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
    if is_in(&LOCAL_RANGES) {
        Scope::Local
    } else if is_in(&PRIVATE_RANGES) || is_in(cluster) || (address.is_ipv6() && !GLOBAL_UNICAST.contains(&address)) {
        Scope::Private
    } else {
        Scope::Public
    }
}

/// The IPv4 address inside a compatible, mapped, NAT64 or 6to4 one. So `::1` becomes `0.0.0.1`, which is local too.
fn unwrap_ipv4(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else { return address };
    let (high, low) = match v6.segments() {
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low] | [0x64, 0xff9b, .., high, low] | [0x2002, high, low, ..] => (high, low),
        _ => return address,
    };
    Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into()
}

fn range_around(address: IpAddr) -> IpNet {
    IpNet::new_assert(address, if address.is_ipv4() { CLUSTER_PREFIX_V4 } else { CLUSTER_PREFIX_V6 })
}

/// Connecting a UDP socket reveals the address that this pod would send from, and sends nothing.
fn own_address(peer: IpAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(SocketAddr::new(peer, 443)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster() -> [IpNet; 2] {
        ["2001:db8:1:100::5", "198.51.100.5"].map(|address| range_around(address.parse().unwrap()))
    }

    fn assert_scope(expected: Scope, addresses: &str) {
        for address in addresses.split_whitespace() {
            assert_eq!(scope(address.parse().unwrap(), &cluster()), expected, "{address}");
        }
    }

    #[test]
    fn inner_addresses_are_known_in_any_spelling() {
        assert_scope(Scope::Local, "127.0.0.1 0.0.0.0 169.254.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 ff02::1");
        assert_scope(Scope::Local, "fd00:ec2::1 ::ffff:127.0.0.1 64:ff9b::a9fe:1 2002:7f00:1::");
        assert_scope(Scope::Private, "10.0.0.1 172.31.0.1 100.127.0.1 198.19.0.1 192.0.0.8 fd12::1 ::ffff:192.168.0.1");
        assert_scope(Scope::Public, "203.0.113.7 172.32.0.1 100.128.0.1 192.0.2.1 2001:db8:2::1 ::ffff:203.0.113.7");
    }

    #[test]
    fn the_clusters_own_ranges_are_private_even_if_they_look_public() {
        assert_scope(Scope::Private, "2001:db8:1:1ff::9 198.51.7.7 ::ffff:198.51.7.7");
        assert_scope(Scope::Public, "2001:db8:1:200::9 198.52.0.1");
    }

    #[test]
    fn a_private_address_needs_the_mark_and_a_local_one_needs_naming_too() {
        let allows = |host: &str, private, address: &str| {
            let destination =
                Destination { tls: true, host: host.into(), port: 443, private, ..Destination::default() };
            check(&destination, address.parse().unwrap(), &[]).is_ok()
        };
        assert!(allows("api.example", false, "203.0.113.7"));
        assert!(!allows("api.example", false, "10.0.0.1"));
        assert!(allows("api.example", true, "10.0.0.1"));
        assert!(!allows("api.example", true, "127.0.0.1"));
        assert!(!allows("127.0.0.1", false, "127.0.0.1"));
        assert!(allows("127.0.0.1", true, "127.0.0.1"));
        assert!(allows("localhost", true, "::1"));
        assert!(!allows("localhost", true, "fe80::1"));
    }
}
