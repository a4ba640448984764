//! Tests of the real `bh` binary, in temporary folders and against mock services on loopback.
//!
//! They need no root, no cluster and no network. The snapshots pin what users and their scripts rely on: after a
//! deliberate change, run with `INSTA_UPDATE=always` and read the diff.

#![cfg(feature = "operator")]

mod certificates;
mod mock;
mod support;

mod access;
mod admission;
mod audit;
mod changes;
mod cleanup;
mod docs;
mod drive;
mod dry_run;
mod failed_reads;
mod help;
mod image;
mod init;
mod inputs;
mod installs;
mod logging;
mod mcp_servers;
mod names;
mod oidc;
mod operator_policy;
mod ownership;
mod permissions;
mod policy;
mod preflight;
mod prepare;
mod prepare_eks;
mod render;
mod roles;
mod scheduling;
mod sessions;
mod setting_flags;
mod settings;
mod setup;
mod setup_aws;
mod setup_egress;
mod setup_live;
mod status;
mod stored;
mod streams;
mod verify;
mod verify_sabotage;
