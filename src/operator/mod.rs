//! The side of `bh` that runs on the operator's machine, with the operator's credentials.

mod approvals;
mod audit;
mod aws;
mod changes;
mod commands;
mod container_size;
mod folders;
mod image;
mod install;
mod probe;
mod quantity;
mod reading;
mod runs;
mod session;
mod settings;
mod store;
mod target;
mod template;
mod turn;
mod ui;
mod verify;

pub use commands::main;
