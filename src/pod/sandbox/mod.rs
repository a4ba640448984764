//! A session's sandboxes: claims through the Kubernetes API, commands and files through sandboxd.

pub mod background;
pub mod command;
pub mod output;
pub mod process;
pub mod sandboxd;
pub mod sandboxes;
pub mod stream;

pub use sandboxd::{Endpoint, token_answers};
pub use sandboxes::{Sandboxes, Session};
pub use stream::{Piped, run_piped};
