//! Settings, and the names that both sides agree on.

pub mod brain;
#[cfg(feature = "operator")]
pub mod destinations;
#[cfg(feature = "operator")]
pub mod envfile;
#[cfg(feature = "operator")]
pub mod folders;
#[cfg(feature = "operator")]
pub mod keys;
pub mod names;
#[cfg(feature = "operator")]
pub mod rules;
#[cfg(feature = "operator")]
mod settings;
#[cfg(feature = "operator")]
pub mod sources;
#[cfg(feature = "operator")]
pub mod template;

#[cfg(feature = "operator")]
pub use settings::*;

/// A variable of this process. Empty means unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
