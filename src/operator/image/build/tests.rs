//! Tests of when a failed build is tried again, and in what way.

use super::*;
use crate::operator::image::daemon::fake::{Build, FakeDaemon, Outcome};
use crate::operator::image::login::ECR_PUBLIC;
use crate::operator::image::testing::{fake_executable, fake_tarball, file_with, package_at};
use crate::operator::settings::Settings;
use crate::operator::ui::Format;

const BUILT: Outcome = Outcome::Built { arch: "amd64" };
const BUILT_FOR_ARM: Outcome = Outcome::Built { arch: "arm64" };
const BH_DOES_NOT_RUN: Outcome =
    Outcome::Failed { last_line: r#"Step 4/9 : RUN ["/bh", "--version"]"#, error: "returned a non-zero code: 127" };
const WRONG_PLATFORM: Outcome = Outcome::Failed { last_line: "Step 2/9 : FROM base", error: "no match for platform" };
const DISK_FULL: Outcome = Outcome::Failed { last_line: "Step 6/9 : COPY claude", error: "no space left on device" };

struct Run {
    builds: Vec<Build>,
    failure: Option<Failure>,
}

impl Run {
    fn pulls(&self) -> Vec<bool> {
        self.builds.iter().map(|build| build.pulls_bases).collect()
    }

    fn hint(&self) -> &str {
        self.failure.as_ref().unwrap().hint.as_deref().unwrap()
    }
}

/// Builds for amd64 from our own executable, through a daemon that answers with these outcomes in turn.
async fn build(outcomes: impl Into<Vec<Outcome>>) -> Run {
    let own_bh = file_with(fake_executable(Arch::Amd64, "the binary"));
    let tarball = file_with(fake_tarball("the agent"));
    let programs = Programs { claude: package_at(&tarball), codex: None };

    // No login is sought for ECR Public, so the developer's own Docker config is never read.
    let file = format!("NODE_ARCH=amd64\nBRAIN_BASE_IMAGE={ECR_PUBLIC}/base:1\nBUILDER_IMAGE={ECR_PUBLIC}/builder:1");
    let settings = &Settings::from_file(&file).unwrap().image;
    let binary = Binary::Own(own_bh.path().to_owned());
    let attempt = Attempt { settings, image: "brain:1", programs, binary, pull_bases: false };
    let printer = Printer::new(Format::Json);
    let fake = FakeDaemon::start(outcomes.into());
    let result = fake.daemon.build_with_remedies(attempt, &printer.spinner("building"), &printer).await;
    Run { builds: fake.take_builds(), failure: result.err().map(|error| Failure::of(&error)) }
}

#[tokio::test]
async fn the_builder_takes_over_when_our_executable_does_not_run() {
    let run = build([BH_DOES_NOT_RUN, BUILT]).await;
    assert!(run.failure.is_none());
    let [own, compiled] = &run.builds[..] else { panic!("there were {} builds", run.builds.len()) };
    assert!(own.files.contains(&"bh".into()));
    assert!(!own.arguments.contains("BUILDER_IMAGE"));
    assert!(compiled.files.contains(&"source/Cargo.toml".into()));
    assert!(compiled.arguments.contains("BUILDER_IMAGE"));
}

#[tokio::test]
async fn a_compiled_bh_that_does_not_run_either_ends_the_build() {
    let run = build([BH_DOES_NOT_RUN, BH_DOES_NOT_RUN]).await;
    assert_eq!(run.builds.len(), 2);
    assert!(run.hint().starts_with("BRAIN_BASE_IMAGE needs a glibc"));
}

#[tokio::test]
async fn a_cached_base_of_another_architecture_is_pulled_again() {
    for first in [BUILT_FOR_ARM, WRONG_PLATFORM] {
        let run = build([first, BUILT]).await;
        assert!(run.failure.is_none());
        assert_eq!(run.pulls(), [false, true]);
    }
}

#[tokio::test]
async fn a_base_that_lacks_the_architecture_is_pulled_only_once() {
    for (outcomes, cause) in [
        ([BUILT_FOR_ARM, BUILT_FOR_ARM], "built the image for arm64, not amd64; nothing was pushed"),
        ([WRONG_PLATFORM, WRONG_PLATFORM], "no match for platform"),
    ] {
        let run = build(outcomes).await;
        assert_eq!(run.pulls(), [false, true]);
        assert!(run.hint().starts_with("check that BRAIN_BASE_IMAGE exists for NODE_ARCH"));
        assert!(run.failure.unwrap().message.contains(cause));
    }
}

#[tokio::test]
async fn a_failure_without_a_remedy_is_not_tried_again() {
    let run = build([DISK_FULL]).await;
    assert_eq!(run.builds.len(), 1);
    let message = run.failure.unwrap().message;
    assert_eq!(message, "build the brain image: no space left on device\nStep 6/9 : COPY claude");
}
