//! The connections that a pod is asked to try, and whether they were denied.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::Serialize;

use crate::operator::settings::{DenialMode, ProbeSettings};
use crate::shared::names;
use crate::shared::readings::DialOutcome;

/// One connection to try.
#[derive(Clone, Debug, PartialEq)]
pub enum Dial {
    Tcp(SocketAddr),
    /// Asks this server for a name.
    Udp {
        server: SocketAddr,
        name: String,
    },
    /// Asks the pod's own DNS servers for a name.
    Resolver {
        name: String,
    },
}

/// A dial as the script takes it.
#[derive(Serialize)]
pub(super) struct DialTarget<'a> {
    /// Without a host, the script dials the pod's own DNS servers.
    host: Option<IpAddr>,
    port: u16,
    /// The name to ask for over UDP. Without one, the script dials over TCP.
    query: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    Denied,
    GotThrough,
    /// The probe failed, or its control could not reach the target either.
    Unknown,
}

impl Dial {
    pub fn tcp(address: impl Into<SocketAddr>) -> Self {
        Self::Tcp(address.into())
    }

    pub fn udp(server: impl Into<SocketAddr>, name: &str) -> Self {
        Self::Udp { server: server.into(), name: name.into() }
    }

    pub fn resolver(name: &str) -> Self {
        Self::Resolver { name: name.into() }
    }

    pub fn port(&self) -> u16 {
        self.target().port
    }

    pub fn is_ipv4(&self) -> bool {
        self.target().host.is_some_and(|host| host.is_ipv4())
    }

    pub(super) fn target(&self) -> DialTarget<'_> {
        match self {
            Self::Tcp(address) => DialTarget { host: Some(address.ip()), port: address.port(), query: None },
            Self::Udp { server, name } => {
                DialTarget { host: Some(server.ip()), port: server.port(), query: Some(name) }
            }
            Self::Resolver { name } => DialTarget { host: None, port: names::DNS_PORT, query: Some(name) },
        }
    }
}

impl fmt::Display for Dial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => write!(f, "TCP {address}"),
            Self::Udp { server, .. } => write!(f, "UDP {server}"),
            Self::Resolver { name } => write!(f, "DNS for {name}"),
        }
    }
}

/// Whether a packet is known to have arrived. A refusal shows that, unless the cluster itself denies by refusing.
pub fn got_through(outcome: &DialOutcome, settings: &ProbeSettings) -> bool {
    match outcome {
        DialOutcome::Reached => true,
        DialOutcome::Refused => settings.denial == DenialMode::Drop,
        DialOutcome::Silent | DialOutcome::Unreachable | DialOutcome::Error(_) => false,
    }
}

/// Judges a confined pod's dial beside the same dial from a control, which is a pod that no policy confines.
pub fn judge_denial(confined: &DialOutcome, control: &DialOutcome, settings: &ProbeSettings) -> Denial {
    if got_through(confined, settings) {
        Denial::GotThrough
    } else if *control == DialOutcome::Reached && !matches!(confined, DialOutcome::Error(_)) {
        Denial::Denied
    } else {
        Denial::Unknown
    }
}

#[cfg(test)]
mod tests {
    use super::DialOutcome::*;
    use super::*;
    use crate::operator::settings::Settings;

    #[test]
    fn a_denial_needs_its_expected_manner_and_a_live_control() {
        let drop = Settings::from_file("").unwrap().probes;
        let reject = Settings::from_file("PROBE_DENIAL=reject").unwrap().probes;
        assert_eq!(judge_denial(&Silent, &Reached, &drop), Denial::Denied);
        assert_eq!(judge_denial(&Silent, &Silent, &drop), Denial::Unknown);
        assert_eq!(judge_denial(&Unreachable, &Refused, &drop), Denial::Unknown);
        assert_eq!(judge_denial(&Error("no such module".into()), &Reached, &drop), Denial::Unknown);
        assert_eq!(judge_denial(&Reached, &Silent, &drop), Denial::GotThrough);
        assert_eq!(judge_denial(&Refused, &Reached, &drop), Denial::GotThrough);
        assert_eq!(judge_denial(&Refused, &Reached, &reject), Denial::Denied);
        assert_eq!(judge_denial(&Refused, &Refused, &reject), Denial::Unknown);
    }
}
