//! The hands as tools: claims through the Kubernetes API, commands and files through sandboxd.

mod background;
mod claims;
mod command;
mod files;
mod gate;
mod http;
mod output;
mod process;
mod sandboxd;
mod sandboxes;
pub mod schema;
mod server;
mod stream;
mod tools;

pub use claims::release_session;
pub use sandboxd::{Endpoint, is_too_young, token_answers};
pub use sandboxes::{Sandboxes, Session};
pub use server::{Options, serve};
pub use stream::{Piped, run_piped};
