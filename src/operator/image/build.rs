//! Builds the brain image through the daemon, and tries again where another way can succeed.

use std::collections::HashMap;
use std::io::BufWriter;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use bollard::auth::DockerCredentials;
use bollard::query_parameters::{BuildImageOptions, BuildImageOptionsBuilder};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::context::{self, Programs};
use super::daemon::Daemon;
use super::diagnosis::{BuildFailure, is_throttling};
use super::executable::Binary;
use super::login::Login;
use crate::operator::settings::{Arch, ImageSettings};
use crate::operator::ui::{Failure, Printer, Progress};
use crate::shared::env::env_var;

const PIPE_BYTES: usize = 1 << 20;
/// Cargo downloads crates inside the build, and needs the operator's proxy to do so.
const PROXY_VARIABLES: [&str; 6] = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy"];
pub(super) const THROTTLE_BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_secs(4)).with_max_times(3);

/// One way to build the image.
struct Attempt<'a> {
    settings: &'a ImageSettings,
    image: &'a str,
    programs: Programs,
    binary: Binary,
    /// The classic builder takes a cached base image of any architecture, unless it is told to pull.
    pull_bases: bool,
}

impl Daemon {
    /// Builds under the name `image`. `binary` is the one to try first.
    pub(super) async fn build(
        &self,
        settings: &ImageSettings,
        binary: Binary,
        programs: Programs,
        image: &str,
        printer: &Printer,
    ) -> Result<()> {
        let step = printer.step(format!("building the brain image with {}", self.description));
        let attempt = Attempt { settings, image, programs, binary, pull_bases: false };
        if attempt.binary == Binary::Compiled {
            announce_compiling(settings.arch, printer);
        }
        self.build_with_remedies(attempt, &step, printer).await?;
        step.done(format!("built the brain image for linux/{}", settings.arch));
        Ok(())
    }

    /// Each remedy can be used only so often, so the loop ends.
    async fn build_with_remedies(&self, mut attempt: Attempt<'_>, step: &Progress, printer: &Printer) -> Result<()> {
        let arch = attempt.settings.arch;
        let mut throttle_pauses = THROTTLE_BACKOFF.build();
        loop {
            let mut log = Vec::new();
            let Err(error) = self.run_attempt(&attempt, step, &mut log).await else {
                let built_arch = self.architecture_of(attempt.image).await?;
                if built_arch == arch.as_str() {
                    return Ok(());
                }
                if attempt.pull_bases {
                    bail!(wrong_architecture(&built_arch, arch));
                }
                tracing::info!("docker: the image is for {built_arch}; building again with its bases pulled");
                attempt.pull_bases = true;
                continue;
            };
            let failure = BuildFailure { error, log };
            if failure.bh_did_not_run() && matches!(attempt.binary, Binary::Own(_)) {
                announce_compiling(arch, printer);
                attempt.binary = Binary::Compiled;
            } else if failure.is_about_platform() && !attempt.pull_bases {
                tracing::info!("docker: a cached base is for another platform; building again with the bases pulled");
                attempt.pull_bases = true;
            } else if is_throttling(&failure.error)
                && let Some(pause) = throttle_pauses.next()
            {
                tracing::info!(?pause, "docker: a registry throttled the build; building again");
                tokio::time::sleep(pause).await;
            } else {
                bail!(failure.explain());
            }
        }
    }

    /// Appends what the daemon prints to `log`.
    async fn run_attempt(&self, attempt: &Attempt<'_>, step: &Progress, log: &mut Vec<String>) -> Result<()> {
        tracing::debug!(binary = ?attempt.binary, pull = attempt.pull_bases, "docker: building {}", attempt.image);
        let logins = attempt.base_logins().await?;

        // The context is hundreds of megabytes, so it is packed on another thread while it is sent.
        let (writer, reader) = tokio::io::duplex(PIPE_BYTES);
        let writer = BufWriter::with_capacity(PIPE_BYTES, SyncIoBridge::new(writer));
        let binary = attempt.binary.clone();
        let programs = attempt.programs.clone();
        let arch = attempt.settings.arch;
        let packing = tokio::task::spawn_blocking(move || context::write(&binary, arch, &programs, writer));
        let body = bollard::body_try_stream(ReaderStream::with_capacity(reader, PIPE_BYTES));

        let reports = self.docker.build_image(attempt.options(), Some(logins), Some(body));
        self.follow(reports, |report| record_output(&report.stream.or(report.status).unwrap_or_default(), step, log))
            .await?;
        packing.await?.context("pack the build context")
    }

    async fn architecture_of(&self, image: &str) -> Result<String> {
        let inspected = self.docker.inspect_image(image).await.context("the build ended without an image")?;
        Ok(inspected.architecture.unwrap_or_default())
    }
}

impl Attempt<'_> {
    fn options(&self) -> BuildImageOptions {
        let options = BuildImageOptionsBuilder::new()
            .dockerfile("Dockerfile")
            .t(self.image)
            .platform(&format!("linux/{}", self.settings.arch))
            .buildargs(&self.build_arguments())
            .rm(true)
            .forcerm(true);
        if self.pull_bases { options.pull("true").build() } else { options.build() }
    }

    fn build_arguments(&self) -> HashMap<&'static str, String> {
        let mut arguments = HashMap::from([("BASE_IMAGE", self.settings.base.to_string())]);
        if self.binary == Binary::Compiled {
            arguments.insert("BUILDER_IMAGE", self.settings.builder.to_string());
            arguments.extend(proxy_variables());
        }
        arguments
    }

    /// The user's logins for the registries that the build pulls from, by server.
    async fn base_logins(&self) -> Result<HashMap<String, DockerCredentials>> {
        let mut bases = vec![&self.settings.base];
        if self.binary == Binary::Compiled {
            bases.push(&self.settings.builder);
        }
        let mut logins = HashMap::new();
        for base in bases {
            if let Some(login) = Login::for_pulling(base.as_str()).await? {
                logins.insert(login.server.clone(), login.for_daemon());
            }
        }
        Ok(logins)
    }
}

pub(super) fn proxy_variables() -> impl Iterator<Item = (&'static str, String)> {
    PROXY_VARIABLES.into_iter().filter_map(|name| Some((name, env_var(name)?)))
}

/// Shows each line, and keeps it to explain a failure with.
pub(super) fn record_output(output: &str, step: &Progress, log: &mut Vec<String>) {
    for line in output.lines().filter(|line| !line.trim().is_empty()) {
        step.detail(line);
        log.push(line.to_owned());
    }
}

pub(super) fn announce_compiling(arch: Arch, printer: &Printer) {
    printer.note(format!(
        "this executable does not run in the image, so bh is compiled for linux/{arch}; \
         that takes minutes, which BRAIN_BINARY or BRAIN_IMAGE saves"
    ));
}

fn wrong_architecture(built: &str, wanted: Arch) -> Failure {
    Failure::failed(format!("the daemon built the image for {built}, not {wanted}; nothing was pushed"))
        .hint("check that BRAIN_BASE_IMAGE exists for NODE_ARCH, or set BRAIN_IMAGE")
}

#[cfg(test)]
mod tests;
