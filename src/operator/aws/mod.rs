//! The AWS calls that `bh` makes. They return plain data, and take ARNs and hosts from answers, so any partition works.

mod access_entries;
mod add_on;
mod bedrock;
mod call;
mod client;
pub mod document;
mod ecr;
mod eks;
mod error;
mod iam;
mod search;
mod simulator;
mod token;

pub use access_entries::AccessEntry;
pub use add_on::UpdateState;
pub use bedrock::Profile;
pub use client::{Aws, Identity, Tags, sdk_config};
pub use ecr::Repository;
pub use eks::{Association, Cluster, TrustPolicy};
pub use error::AwsError;
pub use iam::Role;
pub use search::{Found, Tagged};
pub use simulator::{Decision, Question};
pub use token::ClusterTokens;
pub use token::renewal_time;
