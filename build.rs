//! Lists the source of the pod's side for embedding, so that `bh` can compile that side for another platform.
//!
//! The brain image's tag is a digest of these files, and a new tag replaces the running brain. So the list holds only
//! what `cargo build --no-default-features` reads. It is found as the compiler finds it, by following `mod` and
//! `include_str!` from the crate's roots. This script runs again inside that build, on the listed files alone.
//!
//! The script also compiles the relay, a small program that the brain copies into sandboxes.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const PACKAGE_FILES: [&str; 3] = ["Cargo.toml", "Cargo.lock", "build.rs"];
const RELAY_ROOT: &str = "src/pod/tunnel/relay.rs";
const CRATE_ROOTS: [&str; 3] = ["src/lib.rs", "src/main.rs", RELAY_ROOT];
/// The attributes that keep a module out of the pod's build.
const NOT_IN_POD: [&str; 2] = ["#[cfg(test)]", "#[cfg(feature = \"operator\")]"];
/// Starts the tests at the end of a file, whose assets the build does not read.
const INLINE_TESTS: &str = "#[cfg(test)]\nmod tests {";

fn main() -> io::Result<()> {
    let mut files = BTreeSet::from(PACKAGE_FILES.map(PathBuf::from));
    for root in CRATE_ROOTS.map(Path::new) {
        add_module(root, root.parent().expect("a crate's root is in a folder"), &mut files)?;
    }
    let mut listing = String::new();
    for path in &files {
        println!("cargo::rerun-if-changed={}", path.display());
        let content = format!(r#"include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {path:?}))"#);
        listing += &format!("EmbeddedFile {{ path: {path:?}, content: {content} }},\n");
    }
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out_dir.join("pod_source.rs"), format!("&[\n{listing}]"))?;
    compile_relay(&out_dir.join("relay"))
}

/// On Linux the relay is linked statically, since nothing is known of the libraries in a sandbox's image.
fn compile_relay(output: &Path) -> io::Result<()> {
    let from_cargo = |name| env::var(name).expect("cargo describes the build to its scripts");
    let mut rustc = Command::new(from_cargo("RUSTC"));
    rustc.args([RELAY_ROOT, "--edition=2024", "--target", &from_cargo("TARGET"), "-o"]).arg(output);
    rustc.args(["-Copt-level=2", "-Cpanic=abort", "-Cstrip=symbols"]);
    if from_cargo("CARGO_CFG_TARGET_OS") == "linux" {
        rustc.arg("-Ctarget-feature=+crt-static");
    }
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    // Some distributions install no static C library, and everything but the gateway works without the relay.
    if !rustc.status()?.success() {
        println!("cargo::warning=HANDS_EGRESS will not work: the relay did not build. Is glibc-static installed?");
        fs::write(output, "")?;
    }
    Ok(())
}

/// Adds a module's file, the assets that it includes, and its submodules, which are in `submodule_folder`.
fn add_module(file: &Path, submodule_folder: &Path, files: &mut BTreeSet<PathBuf>) -> io::Result<()> {
    let text = fs::read_to_string(file)
        .map_err(|error| io::Error::new(error.kind(), format!("read {}: {error}", file.display())))?;
    let code = text.split_once(INLINE_TESTS).map_or(text.as_str(), |(code, _tests)| code);
    files.insert(file.to_owned());
    for asset in included_paths(code) {
        files.insert(resolve_beside(file, asset));
    }
    for name in pod_submodules(code) {
        let folder = submodule_folder.join(name);
        let single_file = folder.with_extension("rs");
        let file = if single_file.exists() { single_file } else { folder.join("mod.rs") };
        add_module(&file, &folder, files)?;
    }
    Ok(())
}

/// The names in the lines `mod NAME;` that are part of the pod's build. It relies on rustfmt's layout.
fn pod_submodules(code: &str) -> Vec<&str> {
    let mut names = Vec::new();
    let mut is_left_out = false;
    for line in code.lines() {
        if line.starts_with("#[") || line.starts_with("//") {
            is_left_out |= NOT_IN_POD.contains(&line);
            continue;
        }
        if let Some(name) = declared_module(line)
            && !is_left_out
        {
            names.push(name);
        }
        is_left_out = false;
    }
    names
}

fn declared_module(line: &str) -> Option<&str> {
    let (visibility, name) = line.strip_suffix(';')?.split_once("mod ")?;
    if visibility.is_empty() || (visibility.starts_with("pub") && !name.contains(' ')) { Some(name) } else { None }
}

/// The path that each `include_str!` and `include_bytes!` is given.
fn included_paths(code: &str) -> Vec<&str> {
    let mut paths = Vec::new();
    for call in ["include_str!(", "include_bytes!("] {
        for after_call in code.split(call).skip(1) {
            if let Some(after_quote) = after_call.trim_start().strip_prefix('"')
                && let Some((path, _)) = after_quote.split_once('"')
            {
                paths.push(path);
            }
        }
    }
    paths
}

/// Resolves `relative` from the folder of `file`. The result has no `..`, since it becomes a name in an archive.
fn resolve_beside(file: &Path, relative: &str) -> PathBuf {
    let mut path = file.to_owned();
    path.pop();
    for component in Path::new(relative).components() {
        if component == Component::ParentDir {
            path.pop();
        } else {
            path.push(component);
        }
    }
    path
}
