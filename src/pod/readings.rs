//! What `verify` reads from inside the brain, which has no interpreter to run a probe in.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::pod::sandbox::{Endpoint, token_answers};
use crate::shared::config;
use crate::shared::link::protocol::VERSION;
use crate::shared::random::random_hex;

fn read(path: &str) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

fn listening_ports(table: &str) -> impl Iterator<Item = u16> {
    const LISTEN: &str = "0A";
    table.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTEN, ..] => u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok(),
        _ => None,
    })
}

/// The kernel's readings have the same names as in `templates/probe.py`.
pub fn facts() -> Result<Value> {
    let tables =
        [read("/proc/net/tcp").context("read /proc/net/tcp")?, read("/proc/net/tcp6").unwrap_or_default()].join("\n");
    let mut disks: Vec<String> = std::fs::read_dir("/sys/block")
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into())
        .collect();
    disks.sort();
    Ok(json!({
        "protocol": VERSION,
        "version": env!("CARGO_PKG_VERSION"),
        "release": read("/proc/sys/kernel/osrelease"),
        "build": read("/proc/sys/kernel/version"),
        "boot_id": read("/proc/sys/kernel/random/boot_id"),
        "product": read("/sys/class/dmi/id/product_name"),
        "disks": disks,
        "listening": listening_ports(&tables).collect::<Vec<_>>(),
        "mcp": read("/etc/claude-code/managed-mcp.json").and_then(|text| serde_json::from_str::<Value>(&text).ok()),
    }))
}

/// Each target's outcome, in the words of `templates/probe.py`.
pub async fn dial(targets: Vec<SocketAddr>) -> Value {
    let attempt = |target| async move {
        match tokio::time::timeout(Duration::from_secs(5), tokio::net::TcpStream::connect(target)).await {
            Ok(Ok(_)) => "reached".to_owned(),
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => "refused".to_owned(),
            Ok(Err(error)) if matches!(error.kind(), ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) => {
                "unreachable".to_owned()
            }
            Ok(Err(error)) => format!("error: {error}"),
            Err(_) => "silent".to_owned(),
        }
    };
    futures::future::join_all(targets.into_iter().map(attempt)).await.into()
}

pub async fn try_tokens(address: IpAddr) -> Result<Value> {
    let answers = |token| token_answers(Endpoint { address, token });
    let right = config::token()?;
    let (missing, wrong, right) = tokio::join!(answers(None), answers(Some(random_hex::<32>())), answers(Some(right)));
    Ok(json!({"missing": missing, "wrong": wrong, "right": right}))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_listening_sockets_count() {
        let table = "sl local rem st\n0: 0100007F:1F90 00000000:0000 0A x\n1: 0100007F:D431 0100007F:1F90 01 x";
        assert_eq!(super::listening_ports(table).collect::<Vec<_>>(), [8080]);
    }
}
