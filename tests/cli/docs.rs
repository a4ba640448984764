//! Generated files are current, and the manual's links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::TestContext;
use crate::support::fixtures::REPOSITORY_ROOT;

#[test]
fn the_generated_files_are_current() {
    let context = TestContext::new();
    let generated = [
        ("docs/commands.md", "commands"),
        ("docs/settings.md", "settings"),
        ("docs/checks.md", "checks"),
        (".env.example", "env-example"),
    ];
    for (file, kind) in generated {
        let committed = fs::read_to_string(Path::new(REPOSITORY_ROOT).join(file)).unwrap();
        let current = context.bh(&format!("generate {kind}")).succeeds().stdout;
        assert!(committed == current, "{file} is stale: run `bh generate {kind} >{file}`");
    }
}

#[test]
fn the_example_file_sets_nothing_and_draws_no_warning() {
    let context = TestContext::new();
    context.write("example", context.bh("generate env-example").succeeds().stdout);
    let plain = context.bh("render").succeeds();
    let with_file = context.bh("render --env-file example").succeeds();
    assert_eq!(with_file.stdout, plain.stdout);
    assert_eq!(with_file.stderr, plain.stderr);
}

#[test]
fn each_shell_gets_completions() {
    let context = TestContext::new();
    for (shell, sign) in [("bash", "complete -F _bh"), ("zsh", "#compdef bh"), ("fish", "complete -c bh")] {
        let completions = context.bh(&format!("generate completions {shell}")).succeeds().stdout;
        assert!(completions.contains(sign) && completions.contains("rotate-token"), "{shell}");
    }
}

#[test]
fn relative_links_resolve() {
    let root = Path::new(REPOSITORY_ROOT);
    let mut pages = markdown_files(root);
    pages.extend(markdown_files_below(&root.join("docs")));
    let mut checked = 0;
    let mut broken = Vec::new();
    for page in pages {
        for link in relative_links(&prose(&page)) {
            checked += 1;
            if !resolves(&page, link) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(checked > 0);
    assert!(broken.is_empty(), "{broken:#?}");
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path())
}

fn markdown_files(folder: &Path) -> Vec<PathBuf> {
    entries(folder).filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

fn markdown_files_below(folder: &Path) -> Vec<PathBuf> {
    let mut files = markdown_files(folder);
    for child in entries(folder).filter(|path| path.is_dir()) {
        files.extend(markdown_files_below(&child));
    }
    files
}

/// A page without its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("\n```").step_by(2).collect()
}

fn relative_links(text: &str) -> Vec<&str> {
    let targets = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
    targets.filter(|target| !target.contains(char::is_whitespace) && url::Url::parse(target).is_err()).collect()
}

fn resolves(page: &Path, link: &str) -> bool {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if path.is_empty() { page.to_owned() } else { page.parent().unwrap().join(path) };
    target.exists() && (anchor.is_empty() || anchors(&target).iter().any(|known| known == anchor))
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let mut words = heading.trim_start_matches('#').trim_start().to_lowercase();
        words.retain(|c| c.is_alphanumeric() || matches!(c, '_' | ' ' | '-'));
        words.replace(' ', "-")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}
