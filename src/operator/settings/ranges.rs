//! The address ranges that a restricted brain may reach.

use std::num::NonZeroU16;

use ipnet::IpNet;

use super::error::Expected;
use super::parse::list_items;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub cidr: IpNet,
    /// Without a port, the range is open on the ports of the model and the destinations.
    pub port: Option<u16>,
}

pub(super) fn ranges(list: &str) -> Result<Vec<Range>, Expected> {
    let ranges: Option<Vec<Range>> = list_items(list).map(range).collect();
    ranges
        .ok_or(Expected::new("address ranges separated by commas, such as 10.0.8.0/24, or 10.0.0.2/32:53 with a port"))
}

/// Parses `ADDRESS/LENGTH[:PORT]`.
fn range(text: &str) -> Option<Range> {
    let (address, rest) = text.split_once('/')?;
    let (prefix_length, port) = match rest.split_once(':') {
        Some((prefix_length, port)) => (prefix_length, Some(port.parse::<NonZeroU16>().ok()?.get())),
        None => (rest, None),
    };
    let cidr = IpNet::new(address.parse().ok()?, prefix_length.parse().ok()?).ok()?;
    // `10.0.0.1/24` could mean the host or its network.
    if cidr.addr() != cidr.network() {
        return None;
    }
    Some(Range { cidr, port })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_may_have_a_port_but_no_host_bits() {
        let expected = [
            Range { cidr: "fd00::/8".parse().unwrap(), port: Some(53) },
            Range { cidr: "0.0.0.0/0".parse().unwrap(), port: None },
        ];
        assert_eq!(ranges("fd00::/8:53, 0.0.0.0/0,").unwrap(), expected);
        for text in ["10.0.0.1/24", "10.0.0.1", "10.0.0.0/33", "10.0.0.0/8:0", "010.0.0.0/8"] {
            assert!(ranges(text).is_err(), "{text}");
        }
    }
}
