//! Rules for paths that came from a sandbox, and so may have been chosen by an attacker.

use anyhow::{Result, ensure};
use unicode_normalization::UnicodeNormalization;

pub const STAGING_PREFIX: &str = ".bh-apply-";

/// How a case-insensitive, normalising disk sees a name. HFS+ also ignores some invisible characters.
pub fn folded(name: &str) -> String {
    let ignored = |c: &char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    name.nfd().filter(|c| !ignored(c)).flat_map(char::to_lowercase).flat_map(char::to_uppercase).nfd().collect()
}

/// `.git` as any disk may spell it, where a file can make git run a program; and `bh`'s own staging folders.
pub fn is_reserved(name: &str) -> bool {
    let folded = folded(name);
    let is_git = |part: &str| matches!(part.trim_end_matches(['.', ' ']), ".GIT" | "GIT~1");
    folded.split(['\\', ':']).any(is_git) || folded.starts_with(&STAGING_PREFIX.to_uppercase())
}

pub fn check_inside(path: &str) -> Result<()> {
    let plain = |name: &str| !matches!(name, "" | "." | "..") && name.len() <= 255 && !name.contains('\0');
    ensure!(path.len() <= 4096 && path.split('/').all(plain), "{path:?} is not a plain path inside the folder");
    Ok(())
}

pub fn check_writable(path: &str) -> Result<()> {
    check_inside(path)?;
    ensure!(!path.split('/').any(is_reserved), "{path:?} is under .git");
    Ok(())
}

/// `a` and `a/b` for `a/b/c`.
pub fn parents(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices('/').map(|(at, _)| &path[..at])
}

/// The folder and the name. The top folder is empty.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_is_known_in_every_spelling() {
        for path in [
            ".git/config",
            "a/.GiT/hooks/x",
            ".git",
            ".g\u{200c}it/x",
            "GIT~1/x",
            ".git. /x",
            ".git::$INDEX_ALLOCATION/x",
            "a\\.git\\x",
        ] {
            assert!(check_writable(path).is_err(), "{path}");
        }
        assert!([".gitignore", ".github/x", "a.git"].iter().all(|path| check_writable(path).is_ok()));
    }

    #[test]
    fn paths_cannot_leave_the_folder() {
        assert!(["/etc/x", "../x", "a/../../x", "a//b", "", "a/./b"].iter().all(|path| check_inside(path).is_err()));
    }

    #[test]
    fn case_and_composition_fold_together() {
        assert_eq!(folded("Caf\u{e9}"), folded("cafe\u{301}"));
        assert_eq!(folded("STRASSE"), folded("stra\u{df}e"));
    }
}
