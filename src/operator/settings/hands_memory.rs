//! Shares a sandbox's memory between its processes and the folders that are held in memory.
//!
//! Full folders must refuse a write. If they crashed the sandbox instead, it could not start again to give up its work.

use super::values::Size;

const MIN_DEFAULT_LIMIT_GIB: u64 = 2;
/// What the default limit leaves for processes when one folder is full.
const ROOM_BESIDE_ONE_FOLDER_MIB: u64 = 1024;
/// What the default limit leaves for processes when all folders are full.
const ROOM_BESIDE_ALL_FOLDERS_MIB: u64 = 512;
/// What sandboxd and its runtime need in order to run at all.
const MIN_ROOM_MIB: u64 = 128;
const MIN_TMP_MIB: u64 = 16;

/// The settings that decide how memory is shared.
pub(super) struct MemoryWishes<'a> {
    pub request: &'a Size,
    pub limit: Option<Size>,
    /// The size that is asked for each folder in memory.
    pub folder: &'a Size,
    pub workspace_is_in_memory: bool,
}

#[derive(Clone, Debug)]
pub struct HandsMemory {
    pub limit: Size,
    /// This is smaller than was asked for if the limit has no room for more.
    pub tmp: Size,
    /// What `setup` tells an operator whose limit is too small for the folders.
    pub warning: Option<String>,
}

impl MemoryWishes<'_> {
    pub(super) fn share(&self) -> HandsMemory {
        let limit = self.limit.clone().unwrap_or_else(|| self.default_limit());
        let room = (limit.mib() / 4).clamp(MIN_ROOM_MIB, ROOM_BESIDE_ALL_FOLDERS_MIB);
        let left_for_tmp = limit.mib().saturating_sub(self.workspace_mib().saturating_add(room));
        if left_for_tmp >= self.folder.mib() {
            return HandsMemory { limit, tmp: self.folder.clone(), warning: None };
        }

        let tmp = Size::from_mib(left_for_tmp.max(MIN_TMP_MIB).min(self.folder.mib()));
        let mut warning = format!("HANDS_MEMORY_LIMIT={limit} is small for HANDS_WORKSPACE_SIZE, so /tmp holds {tmp}");
        if left_for_tmp < tmp.mib() {
            warning += ", and full folders can still crash a sandbox for good";
        }
        HandsMemory { limit, tmp, warning: Some(warning) }
    }

    fn default_limit(&self) -> Size {
        let all_folders_mib = self.folder.mib() + self.workspace_mib();
        let needs = [
            self.request.clone(),
            Size::from_mib(self.folder.mib() + ROOM_BESIDE_ONE_FOLDER_MIB),
            Size::from_mib(all_folders_mib + ROOM_BESIDE_ALL_FOLDERS_MIB),
        ];
        let mut limit = Size::from_gib(MIN_DEFAULT_LIMIT_GIB);
        // Of equal sizes the first stays. Its spelling is in the template, and a new spelling would replace the pool.
        for need in needs {
            if need.bytes() > limit.bytes() {
                limit = need;
            }
        }
        limit
    }

    fn workspace_mib(&self) -> u64 {
        if self.workspace_is_in_memory { self.folder.mib() } else { 0 }
    }
}
