//! Makes the settings of one kind of hands. A role starts from the flat settings, and replaces some of them.

use super::choices::SharedKernel;
use super::error::SettingsError;
use super::hands_memory::MemoryWishes;
use super::key::KeyInfo;
use super::keys;
use super::model::{CpuShare, HandsSettings};
use super::placement::Placement;
use super::reader::Reader;
use super::values::{Bandwidth, Cpu, CpuLimit, ImageName, InputSize, Size};

const DEFAULT_CPU_LIMIT: u32 = 2;
const DEFAULT_MEMORY_GIB: u64 = 2;
/// Several sandboxes of this size fit the smallest node that Auto Mode starts.
const DEFAULT_NITRO_MEMORY_GIB: u64 = 1;
/// The RuntimeClasses of Nitro sandboxes. Going by the name lets `render` size a sandbox without a cluster.
const NITRO_CLASSES: [&str; 3] = ["isolated-sandbox", "confidential-sandbox", "nitro"];

/// What the user has asked for, before any default that follows another value is filled in.
#[derive(Clone)]
pub(super) struct HandsWishes {
    runtime_class: Option<String>,
    sandboxd_image: ImageName,
    placement: Placement,
    bandwidth: Option<Bandwidth>,
    storage_class: Option<String>,
    pub pool_size: usize,
    pub image: ImageName,
    pub cpu: Cpu,
    pub cpu_limit: Option<CpuLimit>,
    pub memory: Option<Size>,
    pub memory_limit: Option<Size>,
    pub workspace_size: Option<Size>,
    pub input_size: InputSize,
    pub storage: Option<Size>,
}

impl HandsWishes {
    pub fn read(reader: &mut Reader) -> Self {
        let named_class = reader.value(&keys::RUNTIME_CLASS);
        Self {
            runtime_class: match reader.optional(&keys::SHARED_KERNEL) {
                Some(SharedKernel::Allowed) => None,
                None => Some(named_class),
            },
            sandboxd_image: reader.value(&keys::SANDBOXD_IMAGE),
            placement: Placement {
                node_selector: reader.optional(&keys::HANDS_NODE_SELECTOR).unwrap_or_default(),
                tolerations: reader.optional(&keys::HANDS_TOLERATIONS).unwrap_or_default(),
            },
            bandwidth: reader.optional(&keys::HANDS_BANDWIDTH),
            storage_class: reader.optional(&keys::HANDS_STORAGE_CLASS),
            pool_size: reader.value(&keys::POOL_SIZE),
            image: reader.value(&keys::HANDS_IMAGE),
            cpu: reader.value(&keys::HANDS_CPU),
            cpu_limit: reader.optional(&keys::HANDS_CPU_LIMIT),
            memory: reader.optional(&keys::HANDS_MEMORY),
            memory_limit: reader.optional(&keys::HANDS_MEMORY_LIMIT),
            workspace_size: reader.optional(&keys::HANDS_WORKSPACE_SIZE),
            input_size: reader.value(&keys::HANDS_INPUT_SIZE),
            storage: reader.optional(&keys::HANDS_STORAGE),
        }
    }

    pub fn resolve(self) -> Result<HandsSettings, SettingsError> {
        let is_nitro =
            self.runtime_class.as_ref().is_some_and(|class| NITRO_CLASSES.iter().any(|name| class.contains(name)));
        let default_memory = Size::from_gib(if is_nitro { DEFAULT_NITRO_MEMORY_GIB } else { DEFAULT_MEMORY_GIB });
        let wishes = MemoryWishes {
            request: self.memory.unwrap_or(default_memory),
            limit: self.memory_limit,
            folder: self.workspace_size,
            workspace_is_in_memory: self.storage.is_none(),
        };
        let cpu = cpu_share(self.cpu, self.cpu_limit)
            .ok_or(limit_below_request(keys::HANDS_CPU_LIMIT.info, keys::HANDS_CPU.info))?;
        let memory = if is_nitro { wishes.share_fixed() } else { wishes.share() };
        if memory.limit.bytes() < wishes.request.bytes() {
            return Err(limit_below_request(keys::HANDS_MEMORY_LIMIT.info, keys::HANDS_MEMORY.info));
        }
        Ok(HandsSettings {
            runtime_class: self.runtime_class,
            pool_size: self.pool_size,
            image: self.image,
            sandboxd_image: self.sandboxd_image,
            is_nitro,
            placement: self.placement,
            cpu,
            memory,
            bandwidth: self.bandwidth,
            storage: self.storage,
            storage_class: self.storage_class,
            input: self.input_size.0,
        })
    }
}

/// A pod has a CPU limit by default, since a quota on limits refuses a pod that has none.
///
/// This is `None` if the limit is below the request.
pub(super) fn cpu_share(request: Cpu, limit: Option<CpuLimit>) -> Option<CpuShare> {
    let default_limit = Cpu::from_cores(DEFAULT_CPU_LIMIT);
    let limit = match limit {
        Some(CpuLimit::Unlimited) => None,
        Some(CpuLimit::AtMost(given)) if request.exceeds(&given) => return None,
        Some(CpuLimit::AtMost(given)) => Some(given),
        None if request.exceeds(&default_limit) => Some(request.clone()),
        None => Some(default_limit),
    };
    Some(CpuShare { request, limit })
}

pub(super) fn limit_below_request(limit: KeyInfo, request: KeyInfo) -> SettingsError {
    SettingsError::LimitBelowRequest { limit: limit.name, request: request.name }
}
