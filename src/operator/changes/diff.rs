//! A change set for a person to read, and as a patch for `git apply`.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use console::Style;
use sha1::{Digest, Sha1};
use similar::{Algorithm, ChangeTag};

use super::set::{Change, ChangeSet};
use super::snapshot::Version;
use crate::shared::text::{count, one_line, printable, revealing};

const MAX_SHOWN_BYTES: u64 = 8 << 20;
const NO_NEWLINE: &str = "\\ No newline at end of file\n";

fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

/// Unified hunks. Each line keeps its own ending, and starts with `@`, a space, `+`, `-` or `\`.
fn hunks(before: &str, after: &str) -> Vec<String> {
    let [before, after] = [before, after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let operations = similar::capture_diff_slices_deadline(
        Algorithm::Myers,
        &before,
        &after,
        Some(Instant::now() + Duration::from_secs(2)),
    );
    let (mut lines, mut shift) = (Vec::new(), 0);
    for group in similar::group_diff_ops(operations, 3) {
        let changes: Vec<_> = group.iter().flat_map(|operation| operation.iter_changes(&before, &after)).collect();
        let [old, new] = [ChangeTag::Insert, ChangeTag::Delete]
            .map(|other| changes.iter().filter(|change| change.tag() != other).count());
        let start = changes.iter().find_map(|change| change.old_index()).unwrap_or(0);
        lines.push(format!(
            "@@ -{},{old} +{},{new} @@\n",
            start + usize::from(old > 0),
            start.saturating_add_signed(shift) + usize::from(new > 0)
        ));
        shift += new as isize - old as isize;
        for change in changes {
            match change.value().ends_with('\n') {
                true => lines.push(format!("{}{}", change.tag(), change.value())),
                false => lines.extend([format!("{}{}\n", change.tag(), change.value()), NO_NEWLINE.to_owned()]),
            }
        }
    }
    lines
}

fn heading(change: &Change) -> String {
    let kind = |version: &Version| if version.link { "link".to_owned() } else { format!("mode {:03o}", version.mode) };
    let what = match (&change.before, &change.after) {
        (Some(before), Some(after)) if kind(before) == kind(after) => "changed".to_owned(),
        (Some(before), Some(after)) => format!("changed, {} to {}", kind(before), kind(after)),
        (_, Some(after)) => format!("added, {}", kind(after)),
        (_, None) => "deleted".to_owned(),
    };
    format!("{} ({what})", revealing(&one_line(&change.path)))
}

/// Hands over the coloured diff, a file at a time. Every line of content is escaped and starts with a sign, so none can pose as a heading.
pub fn show(set: &ChangeSet, mut emit: impl FnMut(String)) -> Result<()> {
    let (mut added, mut removed, mut unseen) = (0, 0, 0);
    for change in &set.manifest.changes {
        let mut lines = vec![Style::new().bold().apply_to(heading(change)).to_string()];
        let versions = [change.before.as_ref(), change.after.as_ref()];
        let [old, new] = [readable(set, versions[0])?, readable(set, versions[1])?];
        if old.is_none() || new.is_none() {
            let [before, after] = versions.map(|version| version.map_or(0, |version| version.size));
            unseen += usize::from(new.is_none());
            lines.push(
                Style::new()
                    .yellow()
                    .apply_to(format!("binary or large content is not shown: {before} bytes before, {after} after"))
                    .to_string(),
            );
        }
        if let Some(new) = new {
            for line in hunks(&old.unwrap_or_default(), &new)
                .iter()
                .filter(|line| *line != NO_NEWLINE || !versions.iter().flatten().any(|version| version.link))
            {
                let style = match line.as_bytes()[0] {
                    b'+' => Style::new().green(),
                    b'-' => Style::new().red(),
                    b'@' => Style::new().cyan(),
                    _ => Style::new(),
                };
                (added, removed) =
                    (added + usize::from(line.starts_with('+')), removed + usize::from(line.starts_with('-')));
                lines.push(style.apply_to(revealing(line.strip_suffix('\n').unwrap_or(line))).to_string());
            }
        }
        emit(lines.join("\n") + "\n");
    }
    set.about.left_out.iter().for_each(|line| emit(printable(line)));
    let unseen = if unseen > 0 { format!("; {} not shown", count(unseen, "file")) } else { String::new() };
    emit(format!(
        "{}; +{added} -{removed} lines{unseen}\nchange set {} for {}",
        set.summary(),
        set.short_id(),
        one_line(&set.manifest.folder.to_string_lossy())
    ));
    Ok(())
}

/// The content as text, unless it is large or binary. Stray bytes or padding must not hide a script from its reader.
fn readable(set: &ChangeSet, version: Option<&Version>) -> Result<Option<String>> {
    if let Some(large) = version.filter(|version| version.size > MAX_SHOWN_BYTES) {
        return set.copy(large, &mut std::io::sink()).map(|()| None);
    }
    let bytes = set.read(version)?;
    let is_odd = |c: &char| c.is_control() && !c.is_whitespace();
    let odd: usize =
        bytes.utf8_chunks().map(|chunk| chunk.invalid().len() + chunk.valid().chars().filter(is_odd).count()).sum();
    let starts_as_text =
        bytes.split(|byte| *byte == b'\n').next().and_then(as_text).is_some_and(|line| line.len() < bytes.len());
    Ok((as_text(&bytes).is_some()
        || odd * 10 <= bytes.len()
        || bytes.starts_with(b"#!")
        || (starts_as_text && version.is_some_and(|version| version.mode & 0o111 != 0)))
    .then(|| escape_invalid(&bytes)))
}

fn escape_invalid(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

fn quoted(prefix: &str, path: &str) -> String {
    if path.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte)) {
        return format!("{prefix}{path}");
    }
    let escape = |byte: u8| {
        if byte == b' ' || (byte.is_ascii_graphic() && !b"\"\\".contains(&byte)) {
            (byte as char).to_string()
        } else {
            format!("\\{byte:03o}")
        }
    };
    format!("\"{prefix}{}\"", path.bytes().map(escape).collect::<String>())
}

fn git_mode(version: &Version) -> &'static str {
    match version {
        Version { link: true, .. } => "120000",
        Version { mode, .. } if mode & 0o100 != 0 => "100755",
        _ => "100644",
    }
}

fn blob_id(version: Option<&Version>, bytes: &[u8]) -> String {
    version.map_or("0".repeat(40), |_| {
        hex::encode(Sha1::new().chain_update(format!("blob {}\0", bytes.len())).chain_update(bytes).finalize())
    })
}

/// Git's binary literal: zlib, then its own base 85, in lines that start with their length.
fn literal(bytes: &[u8], out: &mut impl Write) -> Result<()> {
    const DIGITS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes)?;
    writeln!(out, "literal {}", bytes.len())?;
    for line in encoder.finish()?.chunks(52) {
        let mut text = vec![DIGITS[9 + line.len()]];
        for group in line.chunks(4) {
            let number = (0..4).fold(0u32, |number, at| number << 8 | u32::from(group.get(at).copied().unwrap_or(0)));
            text.extend((0..5).rev().map(|place| DIGITS[(number / 85u32.pow(place) % 85) as usize]));
        }
        out.write_all(&[&text[..], b"\n"].concat())?;
    }
    Ok(writeln!(out)?)
}

fn patch_file(
    set: &ChangeSet,
    path: &str,
    before: Option<&Version>,
    after: Option<&Version>,
    out: &mut impl Write,
) -> Result<()> {
    let (old, new) = (set.read(before)?, set.read(after)?);
    let modes = match (before.map(git_mode), after.map(git_mode)) {
        (None, Some(mode)) => format!("new file mode {mode}\n"),
        (Some(mode), None) => format!("deleted file mode {mode}\n"),
        (Some(was), Some(now)) if was != now => format!("old mode {was}\nnew mode {now}\n"),
        // Git keeps only the owner's execute bit.
        _ if old == new => return Ok(()),
        _ => String::new(),
    };
    write!(out, "diff --git {} {}\n{modes}", quoted("a/", path), quoted("b/", path))?;
    if old == new {
        return Ok(());
    }
    let same_mode =
        after.filter(|_| modes.is_empty()).map(|version| format!(" {}", git_mode(version))).unwrap_or_default();
    writeln!(out, "index {}..{}{same_mode}", blob_id(before, &old), blob_id(after, &new))?;
    let (Some(old_text), Some(new_text)) = (as_text(&old), as_text(&new)) else {
        writeln!(out, "GIT binary patch")?;
        return literal(&new, out).and_then(|()| literal(&old, out));
    };
    let side = |prefix, version: Option<&Version>| version.map_or("/dev/null".into(), |_| quoted(prefix, path));
    Ok(write!(out, "--- {}\n+++ {}\n{}", side("a/", before), side("b/", after), hunks(old_text, new_text).concat())?)
}

pub fn patch(set: &ChangeSet, out: &mut impl Write) -> Result<()> {
    // Git reads a patch's paths from the top of the repository, wherever it is run.
    let folder = &set.manifest.folder;
    let below_top = folder.strip_prefix(super::exclusions::repository_top(folder))?.to_string_lossy();
    for Change { path, before, after } in &set.manifest.changes {
        let path = &super::paths::join(&below_top, path);
        match (before, after) {
            // Git cannot change a file into a link in one step.
            (Some(was), Some(now)) if was.link != now.link => {
                patch_file(set, path, Some(was), None, out)?;
                patch_file(set, path, None, Some(now), out)?;
            }
            _ => patch_file(set, path, before.as_ref(), after.as_ref(), out)?,
        }
    }
    Ok(())
}
