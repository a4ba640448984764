//! Says of single paths whether packing their folder would take them.

use std::fs::File;
use std::path::Path;

use anyhow::Result;

use super::exclusions::Exclusions;
use super::{paths, secrets};

pub struct Sendable<'a> {
    root: &'a Path,
    /// The rules are read only once they are needed.
    exclusions: Option<Exclusions>,
}

impl<'a> Sendable<'a> {
    pub fn of(root: &'a Path) -> Self {
        Self { root, exclusions: None }
    }

    /// A path that has no file counts too, unless its name is one that is left out.
    pub fn includes(&mut self, path: &str) -> Result<bool> {
        if paths::parents(path).any(|folder| self.root.join(folder).is_symlink()) {
            return Ok(false);
        }
        let file = self.root.join(path);
        let is_plain_file = file.is_file() && !file.is_symlink();
        let start = if is_plain_file { secrets::read_start(path, File::open(file)?)? } else { Vec::new() };
        let exclusions = self.exclusions.get_or_insert_with(|| Exclusions::new(self.root));
        Ok(exclusions.of_file(path, &start)?.is_none())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_secret_and_a_file_behind_a_link_are_not_sendable() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a"), "text").unwrap();
        fs::write(folder.path().join(".env"), "KEY=1").unwrap();
        std::os::unix::fs::symlink(folder.path(), folder.path().join("link")).unwrap();
        let mut sendable = Sendable::of(folder.path());
        let paths = ["a", "absent", ".env", ".git/config", "link/a"];
        assert_eq!(paths.map(|path| sendable.includes(path).unwrap()), [true, true, false, false, false]);
    }
}
