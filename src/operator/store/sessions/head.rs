//! The head of a session, as the bucket holds it. The fields are a stored format.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::operator::folders::read_versioned;
use crate::operator::session::{SessionPlace, SessionRecord};
use crate::operator::store::bucket::{Bucket, Object};
use crate::shared::env::env_var;
use crate::shared::random::random_hex;

pub const FORMAT: u32 = 1;
pub const EXTENSION: &str = ".json";
/// A session remembers the versions that it has offered of each changed file.
const MAX_HEAD_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
pub struct Head {
    pub format: u32,
    /// This makes each write differ from every other, and so have a version of its own.
    pub revision: RandomId,
    /// Who holds the session, or held it last.
    pub holder: Holder,
    pub is_held: bool,
    #[serde(flatten)]
    pub contents: Contents,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Holder {
    pub token: RandomId,
    /// The holder's own word for who they are.
    pub user: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    /// A name can be held before it has a session, and after that is deleted.
    pub state: Option<SessionRecord>,
    pub conversation: Option<RandomId>,
    pub baseline: Option<StoredBaseline>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredBaseline {
    pub archive: RandomId,
    pub index: RandomId,
}

/// Names a holder, or one version of a file.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RandomId(String);

impl RandomId {
    pub fn new() -> Self {
        Self(random_hex::<16>())
    }

    /// The key of the session's file that has this name.
    pub fn key_in(&self, place: &SessionPlace) -> String {
        format!("{}/{}", place.path(), self.0)
    }
}

impl Holder {
    pub fn with_token(token: RandomId) -> Self {
        Self { token, user: env_var("USER") }
    }
}

impl Head {
    pub fn key(place: &SessionPlace) -> String {
        format!("{}{EXTENSION}", place.path())
    }

    pub async fn read(bucket: &Bucket, place: &SessionPlace) -> Result<Option<Object<Self>>> {
        let key = Self::key(place);
        let Some(Object { content, version, written }) = bucket.read(&key, MAX_HEAD_BYTES).await? else {
            return Ok(None);
        };
        Ok(Some(Object { content: read_versioned(&content, FORMAT, &bucket.describe(&key))?, version, written }))
    }
}

impl Contents {
    pub fn files(&self) -> Vec<&RandomId> {
        let of_baseline = self.baseline.iter().flat_map(|baseline| [&baseline.archive, &baseline.index]);
        self.conversation.iter().chain(of_baseline).collect()
    }
}
