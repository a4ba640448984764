//! Tells one store from another at the same address, as on another server or in a bucket that was emptied.
//!
//! Each has a working copy of its own, so the work of one is never sent to the other, or deleted for its sake.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::bucket::{Bucket, DESCRIPTION_KEY, Swap};
use crate::operator::folders::{self, StateFolder, read_if_present, read_versioned};
use crate::operator::ui::{Failure, Printer};
use crate::shared::digest::sha256;
use crate::shared::random::random_hex;

const FORMAT: u32 = 1;
const MAX_DESCRIPTION_BYTES: u64 = 64 << 10;
/// How much of a digest names a file or a folder.
const NAME_DIGITS: usize = 16;

/// The object that makes a place in a bucket a store.
#[derive(Serialize, Deserialize)]
struct Description {
    format: u32,
    id: String,
}

/// The working copy of the store that the bucket has now, which is made if there is none.
pub async fn working_copy(bucket: &Bucket, own: &StateFolder, printer: &Printer) -> Result<StateFolder> {
    let id = match read_id(bucket).await? {
        Some(id) => id,
        None => {
            let id = create(bucket).await?;
            printer.note(format!("{} had no store, so one is made there", bucket.address));
            id
        }
    };
    let name = short_digest(&format!("{} {id}", bucket.address));
    let last = last_name(&bucket.address, own)?;
    if last.as_ref() != Some(&name) {
        if let Some(last) = last {
            let kept = own.open(&format!("stores/{last}"))?;
            let address = &bucket.address;
            printer.warn(format!(
                "{address} is another store than last time; the copy of that stays in {}",
                kept.display()
            ));
        }
        folders::write_whole(&own.open("stores")?.join(pointer_name(&bucket.address)), name.as_bytes())?;
    }
    own.working_copy(&name)
}

/// The working copy that this address had when it last answered.
pub fn last_working_copy(address: &str, own: &StateFolder) -> Result<Option<StateFolder>> {
    last_name(address, own)?.map(|name| own.working_copy(&name)).transpose()
}

fn last_name(address: &str, own: &StateFolder) -> Result<Option<String>> {
    let pointer = read_if_present(&own.open("stores")?.join(pointer_name(address)))?;
    Ok(pointer.map(String::from_utf8).transpose()?)
}

fn pointer_name(address: &str) -> String {
    format!("{}.last", short_digest(address))
}

fn short_digest(text: &str) -> String {
    sha256(text)[..NAME_DIGITS].to_owned()
}

async fn create(bucket: &Bucket) -> Result<String> {
    let description = serde_json::to_vec(&Description { format: FORMAT, id: random_hex::<16>() })?;
    // Another machine may have been first.
    let _ = bucket.swap(DESCRIPTION_KEY, None, description.clone()).await?;
    if let Swap::Written(_) = bucket.swap(DESCRIPTION_KEY, None, description).await? {
        bucket.delete(DESCRIPTION_KEY).await?;
        let address = &bucket.address;
        let message = format!("the server of {address} ignores the condition of a write, so it can hold no lock");
        bail!(Failure::usage(message).hint("use a server that has S3's conditional writes"));
    }
    read_id(bucket).await?.with_context(|| format!("{} has gone again", bucket.describe(DESCRIPTION_KEY)))
}

async fn read_id(bucket: &Bucket) -> Result<Option<String>> {
    let Some(found) = bucket.read(DESCRIPTION_KEY, MAX_DESCRIPTION_BYTES).await? else { return Ok(None) };
    let description: Description = read_versioned(&found.content, FORMAT, &bucket.describe(DESCRIPTION_KEY))?;
    Ok(Some(description.id))
}
