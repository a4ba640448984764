//! What the operator's side and the pod's side both use, and must agree on.

pub mod audit;
pub mod claims;
pub mod config;
mod destination;
pub mod digest;
pub mod env;
pub mod ids;
pub mod input;
pub mod job_list;
pub mod kube;
pub mod link;
pub mod logging;
pub mod mcp_servers;
pub mod names;
pub mod pod_cli;
pub mod policy;
pub mod random;
pub mod readings;
pub mod request_target;
pub mod role;
pub mod rules;
pub mod runtime;
pub mod secrets;
pub mod signals;
pub mod text;
pub mod tools;
pub mod uptime;
