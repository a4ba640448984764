//! What the policy and the audit log may know of a call. That is never a file's content, an output or a body.

use rmcp::model::JsonObject;
use serde::Serialize;

use crate::shared::ids::ClaimName;

/// The input of a call about which nothing can be said.
#[derive(Serialize)]
pub struct NoInput {}

/// The input of a call that names only a sandbox.
#[derive(Serialize)]
pub struct SandboxInput<'a> {
    pub sandbox_claim_name: &'a str,
}

#[derive(Serialize)]
pub struct PathInput<'a> {
    pub sandbox_claim_name: &'a str,
    pub path: &'a str,
}

/// A call's `output` in `policies/tools.cedarschema`.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PolicyOutput {
    SandboxClaimName(ClaimName),
    ExitCode(i32),
    Found(bool),
    Status(u16),
    #[serde(untagged)]
    ModelCall {
        status: u16,
        /// This includes the two counts of the cache.
        input_tokens: u64,
        output_tokens: u64,
        cache_read_tokens: u64,
        cache_write_tokens: u64,
    },
    /// The fields that `bh.toml` declares for the result of an MCP server's tool.
    #[serde(untagged)]
    Declared(JsonObject),
}

/// How much a call read, wrote or printed. Only the audit log holds this.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Sizes {
    Printed { stdout_total_chars: usize, stderr_total_chars: usize },
    Written { bytes_written: usize },
    Read { bytes_read: usize },
    Listed { total_entries: usize },
}

/// A result that the gate can record.
pub trait Summary {
    fn output(&self) -> Option<PolicyOutput> {
        None
    }

    fn sizes(&self) -> Option<Sizes> {
        None
    }
}
