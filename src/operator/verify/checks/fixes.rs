//! The fixes that several groups of checks give.

pub const REPAIR: &str = "Run `bh setup`, which restores what it owns.";
pub const REBUILD: &str = "Run `bh setup` with an image that this bh built.";
pub const SAME_SETTINGS: &str = "Run `bh setup` and `bh verify` with the same settings.";
