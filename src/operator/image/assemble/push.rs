//! The parts of an assembled image, and their way into a registry.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use oci_client::RegistryOperation;
use oci_client::manifest::{
    IMAGE_DOCKER_CONFIG_MEDIA_TYPE, IMAGE_DOCKER_LAYER_GZIP_MEDIA_TYPE, IMAGE_LAYER_GZIP_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciImageManifest, OciManifest,
};

use super::base::Base;
use super::layer::Layer;
use crate::operator::image::login::Login;
use crate::operator::image::registry::Repository;
use crate::operator::ui::Progress;
use crate::shared::digest::sha256;

pub struct Assembly {
    manifest: OciManifest,
    /// Every blob that the registry is not yet known to have.
    parts: Vec<Part>,
    base: Repository,
    stall_timeout: Duration,
}

struct Part {
    digest: String,
    file: File,
    is_from_base: bool,
}

impl Assembly {
    /// Puts `layers` on top of `base`. The configuration goes into a nameless file in `folder`.
    pub(super) fn new(base: Base, layers: Vec<Layer>, folder: &Path, stall_timeout: Duration) -> Result<Self> {
        // Docker's media types and OCI's do not mix in one manifest, so the base's family is kept.
        let (manifest_type, layer_type) = match base.config_media_type.as_str() {
            IMAGE_DOCKER_CONFIG_MEDIA_TYPE => (IMAGE_MANIFEST_MEDIA_TYPE, IMAGE_DOCKER_LAYER_GZIP_MEDIA_TYPE),
            _ => (OCI_IMAGE_MEDIA_TYPE, IMAGE_LAYER_GZIP_MEDIA_TYPE),
        };
        let mut manifest = OciImageManifest { media_type: Some(manifest_type.into()), ..OciImageManifest::default() };
        let mut config = base.config;
        let mut parts = Vec::new();
        for blob in base.layers {
            parts.push(Part { digest: blob.descriptor.digest.clone(), file: blob.file, is_from_base: true });
            manifest.layers.push(blob.descriptor);
        }
        for layer in layers {
            config.add_layer(&layer.diff_id);
            manifest.layers.push(descriptor(layer_type, &layer.digest, layer.size));
            parts.extend(layer.file.map(|file| Part { digest: layer.digest, file, is_from_base: false }));
        }
        config.run_the_brain();

        let json = serde_json::to_vec(&config)?;
        let digest = format!("sha256:{}", sha256(&json));
        manifest.config = descriptor(&base.config_media_type, &digest, json.len() as u64);
        let mut file = tempfile::tempfile_in(folder)?;
        file.write_all(&json)?;
        parts.push(Part { digest, file, is_from_base: false });
        Ok(Self { manifest: manifest.into(), parts, base: base.repository, stall_timeout })
    }

    /// The manifest goes last, so that the tag never names half an image.
    pub async fn push(&self, image: &str, login: Option<&Login>, step: &Progress) -> Result<()> {
        let repository = Repository::open(image, login, RegistryOperation::Push, self.stall_timeout)?;
        let mut missing = Vec::new();
        let mut bytes = 0;
        for part in &self.parts {
            if !self.provide_without_upload(part, &repository).await? {
                bytes += part.file.metadata()?.len();
                missing.push(part);
            }
        }
        tracing::debug!(blobs = missing.len(), bytes, "registry: uploading to {image}");
        let bar = step.bytes(Some(bytes));
        for Part { digest, file, .. } in missing {
            repository.upload(digest, file, &bar).await.with_context(|| format!("upload {digest}"))?;
        }
        repository.put_manifest(&self.manifest).await.context("store the manifest")
    }

    /// Returns whether the repository has the part now.
    async fn provide_without_upload(&self, part: &Part, repository: &Repository) -> Result<bool> {
        if repository.has_blob(&part.digest).await? {
            return Ok(true);
        }
        let can_be_mounted = part.is_from_base && repository.shares_registry_with(&self.base);
        Ok(can_be_mounted && repository.mount(&part.digest, &self.base).await)
    }
}

fn descriptor(media_type: &str, digest: &str, size: u64) -> OciDescriptor {
    OciDescriptor { media_type: media_type.into(), digest: digest.into(), size: size as i64, ..Default::default() }
}
