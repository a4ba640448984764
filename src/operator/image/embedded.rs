//! The files that `bh` carries in order to build the brain image.

pub struct EmbeddedFile {
    pub path: &'static str,
    pub content: &'static [u8],
}

/// What the pod's side of `bh` is compiled from. The crate's `build.rs` makes the list.
pub const POD_SOURCE: &[EmbeddedFile] = include!(concat!(env!("OUT_DIR"), "/pod_source.rs"));

/// Claude Code's instructions and managed settings.
pub const AGENT_FILES: &[EmbeddedFile] = &[
    EmbeddedFile { path: "claude-code/CLAUDE.md", content: include_bytes!("../../../templates/claude-code/CLAUDE.md") },
    EmbeddedFile {
        path: "claude-code/managed-mcp.json",
        content: include_bytes!("../../../templates/claude-code/managed-mcp.json"),
    },
    EmbeddedFile {
        path: "claude-code/managed-settings.json",
        content: include_bytes!("../../../templates/claude-code/managed-settings.json"),
    },
];

/// The image's last stage. One of the three stages below comes before it, and provides `/bh`.
pub const FINAL_STAGE: &str = include_str!("../../../templates/Dockerfile");
pub const OWN_STAGE: &str = include_str!("../../../templates/bh-stage/own.Dockerfile");
pub const GIVEN_STAGE: &str = include_str!("../../../templates/bh-stage/given.Dockerfile");
pub const COMPILED_STAGE: &str = include_str!("../../../templates/bh-stage/compiled.Dockerfile");

/// What `COMPILED_STAGE` runs in the source's folder.
pub const COMPILE_COMMAND: &str = "cargo build --release --locked --no-default-features && cp target/release/bh /bh";

/// Starts the step with which a stage tries `bh` in the base image.
pub const TRIAL_STEP: &str = r#"RUN ["/bh""#;

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs;
    use std::path::{Path, PathBuf};

    use super::*;

    fn embedded_paths() -> BTreeSet<&'static str> {
        POD_SOURCE.iter().map(|file| file.path).collect()
    }

    fn files_under(folder: &Path) -> Vec<PathBuf> {
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
    }

    /// Whether a module, or one that contains it, is declared under `#[cfg(test)]`.
    fn is_test_only(file: &Path) -> bool {
        file.with_extension("").ancestors().any(|module| {
            let (Some(folder), Some(name)) = (module.parent(), module.file_name()) else { return false };
            let parent_code = fs::read_to_string(folder.join("mod.rs"))
                .or_else(|_| fs::read_to_string(folder.with_extension("rs")))
                .unwrap_or_default();
            let declaration = format!("mod {};", name.display());
            let mut first_lines = parent_code.split("#[cfg(test)]\n").skip(1).filter_map(|rest| rest.lines().next());
            first_lines.any(|line| line.ends_with(&declaration))
        })
    }

    #[test]
    fn the_source_has_every_module_of_the_pod_and_no_other() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut expected = BTreeSet::from(["src/lib.rs", "src/main.rs"].map(PathBuf::from));
        for file in [files_under(&root.join("src/pod")), files_under(&root.join("src/shared"))].concat() {
            if file.extension().is_some_and(|extension| extension == "rs") && !is_test_only(&file) {
                expected.insert(file.strip_prefix(root).unwrap().to_owned());
            }
        }
        let modules = embedded_paths().into_iter().filter(|path| path.starts_with("src/")).map(PathBuf::from);
        assert_eq!(modules.collect::<BTreeSet<_>>(), expected);
    }

    #[test]
    fn the_source_has_the_package_files_and_only_the_assets_that_the_pod_includes() {
        let others: Vec<&str> = embedded_paths().into_iter().filter(|path| !path.starts_with("src/")).collect();
        let expected = [
            "Cargo.lock",
            "Cargo.toml",
            "build.rs",
            "policies/canary.dw",
            "policies/default.dw",
            "policies/model-fields.txt",
            "policies/released.cedarschema",
            "policies/tools.cedarschema",
            "templates/claude-code/CLAUDE.md",
            "templates/claude-code/managed-settings.json",
            "templates/codex/config.toml",
            "templates/codex/model.json",
        ];
        assert_eq!(others, expected);
    }

    #[test]
    fn a_container_compiles_as_the_stage_does() {
        assert!(COMPILED_STAGE.contains(&format!("WORKDIR /source\nRUN {COMPILE_COMMAND} ")));
    }

    #[test]
    fn a_stage_tries_every_bh_but_the_one_that_the_user_gave() {
        assert_eq!(
            [OWN_STAGE, COMPILED_STAGE, GIVEN_STAGE].map(|stage| stage.contains(TRIAL_STEP)),
            [true, true, false]
        );
    }
}
