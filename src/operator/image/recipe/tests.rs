//! Tests of the tag.

use std::fs;
use std::path::Path;

use itertools::Itertools;

use super::*;
use crate::operator::image::testing::{fake_executable, tar_gz};
use crate::operator::settings::{Arch, Settings, catalog};
use crate::operator::ui::{Exit, Failure};

const MACOS_HEADER: &[u8] = b"\xcf\xfa\xed\xfe\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x3e\0";

fn recipe(file: &str) -> Result<Recipe> {
    Recipe::new(&Settings::from_file(file).unwrap().image)
}

fn recipe_with_binary(path: &Path, content: &[u8]) -> Result<Recipe> {
    fs::write(path, content).unwrap();
    recipe(&format!("BRAIN_BINARY='{}'", path.display()))
}

#[test]
fn of_the_settings_only_the_two_images_and_the_architecture_change_the_tag() {
    // Between them, these hold a valid value that is not the default for every key.
    let candidates = "other 7 7Gi 1G a=b skip /other/ eu-west-1 https://other.example arn:aws:iam::1:policy/p 192.0.2.1:1 \
                      192.0.2.0/24 kubernetes never restricted reject arm64 debug the-hands-may-share-the-nodes-kernel";
    let usual = recipe("").unwrap().tag;
    let mut influential = Vec::new();
    for key in catalog::all().filter(|key| !["BRAIN_BINARY", "DETACHED_RUNS"].contains(&key.name)) {
        let mut files = candidates.split_whitespace().map(|value| format!("{}={value}", key.name));
        let file = files.find(|file| Settings::from_file(file).is_ok()).expect(key.name);
        if recipe(&file).unwrap().tag != usual {
            influential.push(key.name);
        }
    }
    assert_eq!(influential, ["BRAIN_BASE_IMAGE", "BUILDER_IMAGE", "NODE_ARCH"]);
}

#[test]
fn the_tag_follows_the_name_and_the_content_of_each_source_file() {
    let settings = Settings::from_file("").unwrap().image;
    let tag_of = |path, content| tag(&settings, &[EmbeddedFile { path, content }]).unwrap();
    assert_eq!(tag_of("ab", b"c"), tag_of("ab", b"c"));
    let tags = [tag_of("ab", b"c"), tag_of("ab", b"d"), tag_of("ax", b"c"), tag_of("a", b"bc")];
    assert!(tags.iter().all_unique(), "{tags:?}");
    assert_eq!(Recipe::new(&settings).unwrap().tag, tag(&settings, POD_SOURCE).unwrap());
}

#[test]
fn a_given_binary_counts_by_its_content_and_not_by_its_path() {
    let folder = tempfile::tempdir().unwrap();
    let tag_of = |name, content: &[u8]| recipe_with_binary(&folder.path().join(name), content).unwrap().tag;
    let bh = fake_executable(Arch::Amd64, "");
    assert_eq!(tag_of("a", &bh), tag_of("b", &bh));
    assert_eq!(tag_of("a", &bh), tag_of("a.tar.gz", &tar_gz(&[("release/bh", &bh)])));
    assert_ne!(tag_of("a", &bh), tag_of("a", &fake_executable(Arch::Amd64, "more")));
    assert_ne!(tag_of("a", &bh), recipe("").unwrap().tag);
}

#[test]
fn a_given_binary_that_cannot_run_on_the_nodes_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bh");
    let missing = Failure::of(&recipe(&format!("BRAIN_BINARY='{}'", path.display())).unwrap_err());
    assert_eq!(missing.exit, Exit::Usage);
    assert!(missing.message.starts_with("BRAIN_BINARY: cannot read"), "{missing}");
    for content in [&fake_executable(Arch::Arm64, ""), MACOS_HEADER, b"\x7fELF\x02"] {
        let failure = Failure::of(&recipe_with_binary(&path, content).unwrap_err());
        assert_eq!(failure.exit, Exit::Usage);
        assert!(failure.message.contains("is not a Linux executable for amd64"), "{failure}");
    }
}

#[test]
fn of_the_agents_only_codex_changes_the_tag() {
    let tag_with = |tables| Recipe::new(&Settings::from_files("", tables).unwrap().image).unwrap().tag;
    assert_eq!(tag_with("[agents.claude-sandboxed]\n[agents.own]\ncommand = ['cat']"), tag_with(""));
    assert_ne!(tag_with("[agents.codex]\nmodel = 'm'"), tag_with(""));
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn an_install_with_runs_has_the_tag_of_the_whole_executable() {
    let given = format!("BRAIN_BINARY={}", std::env::current_exe().unwrap().display());
    assert_eq!(recipe("DETACHED_RUNS=on").unwrap().tag, recipe(&given).unwrap().tag);
    let error = recipe("DETACHED_RUNS=on\nNODE_ARCH=arm64").unwrap_err();
    assert_eq!(error.to_string(), "runs need the whole bh for linux/arm64, which this one is not");
}
