//! Takes the readings that `verify` needs from inside the brain, which has no interpreter to run a probe in.

use std::fs;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::egress::{Broker, EgressConfig};
use super::rules::RulesSource;
use super::sandbox::{Endpoint, Ports, token_answers};
use super::tunnel::{NO_RELAY, has_relay};
use crate::shared::config::{self, BrainConfig};
use crate::shared::link::protocol::VERSION;
use crate::shared::policy::Policy;
use crate::shared::random::random_hex;
use crate::shared::readings::{BrainFacts, DialOutcome, TokenAnswers};
use crate::shared::rules::{Rules, RulesInForce};
use crate::shared::text::causes;

const MCP_CONFIG_FILE: &str = "/etc/claude-code/managed-mcp.json";
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// The state of a listening socket in `/proc/net/tcp`.
const TCP_LISTEN: &str = "0A";

pub fn facts() -> Result<BrainFacts> {
    let ipv4_sockets = read("/proc/net/tcp").context("read /proc/net/tcp")?;
    // A kernel without IPv6 has no such table.
    let ipv6_sockets = read("/proc/net/tcp6").unwrap_or_default();
    Ok(BrainFacts {
        protocol: VERSION,
        version: env!("CARGO_PKG_VERSION").into(),
        release: read("/proc/sys/kernel/osrelease"),
        build: read("/proc/sys/kernel/version"),
        boot_id: read("/proc/sys/kernel/random/boot_id"),
        product: read("/sys/class/dmi/id/product_name"),
        disks: disks(),
        listening: ipv4_sockets.lines().chain(ipv6_sockets.lines()).filter_map(listening_port).collect(),
        mcp: read(MCP_CONFIG_FILE).and_then(|text| serde_json::from_str(&text).ok()),
        rules: Some(rules_in_force()),
        resolvers: read("/etc/resolv.conf").unwrap_or_default().lines().filter_map(name_server).collect(),
        tries_credentials: true,
        settle_seconds: BrainConfig::load().ok().map(|config| config.limits.settle_seconds),
    })
}

/// Reads and tries the rules as `bh mcp` does for each call.
fn rules_in_force() -> RulesInForce {
    match BrainConfig::load().and_then(|config| RulesSource::in_pod(&config).of_install()) {
        Ok(rules) => {
            let fault = try_rules(&rules).err().map(|error| causes(error.as_ref()));
            RulesInForce { rules: Some(rules), fault }
        }
        Err(error) => RulesInForce { rules: None, fault: Some(causes(error.as_ref())) },
    }
}

fn try_rules(rules: &Rules) -> Result<()> {
    Policy::parse("the policy", &rules.policy, &rules.mcp_servers)?;
    Broker::new(EgressConfig::in_pod()).credentials(rules)?;
    ensure!(rules.hands_egress.is_empty() || has_relay(), NO_RELAY);
    for (name, role) in &rules.roles {
        if let Some(policy) = &role.policy {
            Policy::parse(&format!("the policy of role {name}"), policy, &rules.mcp_servers)?;
        }
        ensure!(role.hands_egress.is_empty() || has_relay(), NO_RELAY);
    }
    Ok(())
}

pub async fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>> {
    Ok(lookup_host((host, port)).await.with_context(|| format!("resolve {host}"))?.collect())
}

/// Tries all of `targets` at once, and returns their outcomes in the same order.
pub async fn dial(targets: Vec<SocketAddr>) -> Vec<DialOutcome> {
    join_all(targets.into_iter().map(dial_one)).await
}

/// Tries the sandbox at `address` with no token, a wrong one and the right one.
pub async fn try_tokens(address: IpAddr) -> Result<TokenAnswers> {
    let right_token = config::token()?;
    let wrong_token = random_hex::<32>();
    let ask = |token: Option<String>| {
        token_answers(Endpoint { address, ports: Ports::STANDARD, token: token.map(Into::into) })
    };
    let (missing, wrong, right) = tokio::join!(ask(None), ask(Some(wrong_token)), ask(Some(right_token)));
    Ok(TokenAnswers { missing, wrong, right })
}

async fn dial_one(target: SocketAddr) -> DialOutcome {
    let Ok(connection) = timeout(DIAL_TIMEOUT, TcpStream::connect(target)).await else {
        return DialOutcome::Silent;
    };
    match connection {
        Ok(_) => DialOutcome::Reached,
        Err(error) => match error.kind() {
            ErrorKind::ConnectionRefused => DialOutcome::Refused,
            ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => DialOutcome::Unreachable,
            _ => DialOutcome::Error(format!("error: {error}")),
        },
    }
}

fn read(path: &str) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

fn disks() -> Vec<String> {
    let Ok(entries) = fs::read_dir("/sys/block") else { return Vec::new() };
    let mut disks: Vec<String> = entries.flatten().map(|entry| entry.file_name().to_string_lossy().into()).collect();
    disks.sort();
    disks
}

fn name_server(line: &str) -> Option<IpAddr> {
    line.strip_prefix("nameserver")?.trim().parse().ok()
}

/// Reads one row of `/proc/net/tcp`, whose columns are a number, the local address, the remote one and the state.
fn listening_port(row: &str) -> Option<u16> {
    let columns: Vec<&str> = row.split_whitespace().collect();
    let [_, local_address, _, TCP_LISTEN, ..] = columns[..] else { return None };
    let (_, port) = local_address.rsplit_once(':')?;
    u16::from_str_radix(port, 16).ok()
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[test]
    fn only_listening_sockets_count() {
        assert_eq!(listening_port("sl local rem st"), None);
        assert_eq!(listening_port("0: 0100007F:1F90 00000000:0000 0A x"), Some(8080));
        assert_eq!(listening_port("1: 0100007F:D431 0100007F:1F90 01 x"), None);
    }

    #[tokio::test]
    async fn a_listener_is_reached() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        assert_eq!(dial(vec![listener.local_addr().unwrap()]).await, [DialOutcome::Reached]);
    }
}
