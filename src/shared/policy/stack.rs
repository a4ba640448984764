//! Gives Dogwood the same room to recurse in on every thread, so that the brain can apply whatever `bh` has accepted.

/// This holds the deepest policy that `shape` lets through. Only the part that is used takes memory.
const STACK_BYTES: usize = 256 << 20;

pub(super) fn with_room<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, work)
}
