//! The hands' tools, as both sides know them: their names, arguments, results and errors.

mod call;
mod catalog;
mod error;
mod error_result;
mod legacy;
pub mod limits;
mod name;
mod parameter;
mod results;
#[cfg(test)]
mod tests;

pub use call::*;
pub use catalog::{Catalog, large_result_meta};
pub use error::{ErrorCode, ToolError};
pub use error_result::error_of;
pub use name::{CLAIM_ARGUMENT, ToolName};
pub use results::*;
