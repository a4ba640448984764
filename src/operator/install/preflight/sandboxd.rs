//! Checks the version of sandboxd, as far as the tag of its image tells it.

use semver::Version;

use super::controller::parse_version;
use crate::operator::image::Reference;
use crate::operator::ui::Requirement;

const MIN_VERSION: Version = Version::new(1, 0, 13);
const WHAT_OLDER_ONES_LACK: &str = "an upload over a script drops its execute bit, ended processes stay as zombies \
    and look alive, and a command that leaves a job running can be reported as killed";

/// An older sandboxd mostly works, so it draws only a warning. A tag that is no version draws none.
pub fn warning(image: &str) -> Option<Requirement> {
    let version = parse_version(Reference::parse(image).tag?)?;
    if version >= MIN_VERSION {
        return None;
    }
    let detail = format!("v{version} is older than v{MIN_VERSION}, so {WHAT_OLDER_ONES_LACK}");
    let fix = format!("unset SANDBOXD_IMAGE, or set it to v{MIN_VERSION} or later");
    Some(Requirement::warning("sandboxd", &detail, &fix))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::operator::settings::keys;

    #[test]
    fn only_a_tag_that_is_an_older_version_draws_the_warning() {
        for image in ["r:5000/s:v1.0.12", "s:1.0.9", "s:v1.0.10@sha256:00"] {
            assert!(warning(image).is_some(), "{image}");
        }
        let default = keys::SANDBOXD_IMAGE.info.default.unwrap();
        for image in [default, "s:v1.0.100", "s:latest", "s@sha256:00"] {
            assert!(warning(image).is_none(), "{image}");
        }
    }

    #[test]
    fn the_default_is_the_version_that_the_lab_runs() {
        let default = Reference::parse(keys::SANDBOXD_IMAGE.info.default.unwrap());
        let lab = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lib/common.sh")).unwrap();
        assert!(lab.contains(&format!("\nAGENT_SANDBOX_VERSION={}\n", default.tag.unwrap())));
    }
}
