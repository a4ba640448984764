//! Builds and pushes through the daemon. Both report failure inside a successful response, or not at all, so callers confirm a push at the registry.

use std::collections::HashMap;
use std::io::BufWriter;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bollard::query_parameters::{BuildImageOptionsBuilder, PushImageOptionsBuilder};
use futures::{Stream, StreamExt};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::recipe::Binary;
use super::{Daemon, Login, Recipe, Reference, claude};
use crate::operator::ui::Failure;
use crate::operator::ui::{Printer, Progress};
use crate::shared::env::env_var;

const PIPE_BYTES: usize = 1 << 20;
const TRIAL_STEP: &str = "RUN [\"/bh\"";

struct Build<'a> {
    recipe: &'a Recipe,
    image: &'a str,
    claude: &'a Path,
    binary: Binary,
    pull: bool,
}

impl Daemon {
    async fn drain<T>(
        &self,
        stream: impl Stream<Item = Result<T, bollard::errors::Error>>,
        mut each: impl FnMut(T),
    ) -> Result<()> {
        let mut stream = std::pin::pin!(stream);
        let stalled =
            || anyhow!("it stalled: the daemon said nothing for {} s (WAIT_TIMEOUT)", self.patience.as_secs());
        while let Some(item) = tokio::time::timeout(self.patience, stream.next()).await.map_err(|_| stalled())? {
            each(item.map_err(|error| match error {
                bollard::errors::Error::DockerStreamError { error } => anyhow!(error),
                bollard::errors::Error::RequestTimeoutError => stalled(),
                other => other.into(),
            })?);
        }
        Ok(())
    }

    async fn attempt(&self, build: &Build<'_>, step: &Progress, log: &mut Vec<String>) -> Result<()> {
        let settings = &build.recipe.settings;
        let mut arguments = HashMap::from([("BASE_IMAGE".to_owned(), settings.base.to_string())]);
        let mut bases = vec![&settings.base];
        if matches!(build.binary, Binary::Compiled) {
            arguments.insert("BUILDER_IMAGE".into(), settings.builder.to_string());
            let proxies = ["HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"]
                .into_iter()
                .flat_map(|name| [name.to_owned(), name.to_lowercase()]);
            arguments.extend(proxies.filter_map(|name| Some((name.clone(), env_var(&name)?))));
            bases.push(&settings.builder);
        }
        let mut logins = HashMap::new();
        // A stale login for ECR Public breaks pulls that need none.
        for host in bases
            .iter()
            .map(|image| Reference::parse(image.as_str()).locate().0)
            .filter(|host| *host != "public.ecr.aws")
        {
            logins.extend(Login::find(host).await?.map(|login| (login.server.clone(), login.for_daemon())));
        }
        let options = BuildImageOptionsBuilder::new()
            .dockerfile("Dockerfile")
            .t(build.image)
            .platform(&format!("linux/{}", settings.arch));
        let options = options.buildargs(&arguments).rm(true).forcerm(true);
        let options = if build.pull { options.pull("true") } else { options };
        let (writer, reader) = tokio::io::duplex(PIPE_BYTES);
        let (binary, claude, writer) = (build.binary.clone(), build.claude.to_owned(), SyncIoBridge::new(writer));
        let packing = tokio::task::spawn_blocking(move || {
            Recipe::write_context(&binary, &claude, BufWriter::with_capacity(PIPE_BYTES, writer))
        });
        let context = bollard::body_try_stream(ReaderStream::with_capacity(reader, PIPE_BYTES));
        let record = |info: bollard::models::BuildInfo| {
            for line in info.stream.or(info.status).unwrap_or_default().lines().filter(|line| !line.trim().is_empty()) {
                step.detail(line);
                log.push(line.to_owned());
            }
        };
        self.drain(self.docker.build_image(options.build(), Some(logins), Some(context)), record).await?;
        packing.await?.context("pack the build context")
    }

    pub async fn build(&self, recipe: &Recipe, image: &str, printer: &Printer) -> Result<()> {
        let claude = claude::tarball(&recipe.settings, printer).await?;
        let (step, arch) =
            (printer.step(format!("building the brain image with {}", self.description)), &recipe.settings.arch);
        let mut build = Build { recipe, image, claude: &claude, binary: recipe.binary(), pull: false };
        let mut throttled = 0;
        loop {
            if matches!(build.binary, Binary::Compiled) && throttled == 0 && !build.pull {
                printer.note(format!("this executable does not run in the image, so bh is compiled for linux/{arch}; that takes minutes, which BRAIN_BINARY or BRAIN_IMAGE saves"));
            }
            let mut log = Vec::new();
            let Err(error) = self.attempt(&build, &step, &mut log).await else {
                let built = self
                    .docker
                    .inspect_image(image)
                    .await
                    .context("the build ended without an image")?
                    .architecture
                    .unwrap_or_default();
                if built == arch.as_str() {
                    step.done(format!("built the brain image for linux/{arch}"));
                    return Ok(());
                }
                // The classic builder takes a cached base image of any architecture.
                if std::mem::replace(&mut build.pull, true) {
                    bail!(
                        Failure::failed(format!(
                            "the daemon built the image for {built}, not {arch}; nothing was pushed"
                        ))
                        .hint("check that BRAIN_BASE_IMAGE exists for NODE_ARCH, or set BRAIN_IMAGE")
                    );
                }
                continue;
            };
            let last_step = log.iter().rfind(|line| line.to_lowercase().contains("step "));
            let does_not_run = last_step.is_some_and(|line| line.contains(TRIAL_STEP));
            if matches!(build.binary, Binary::Own(_)) && does_not_run {
                build.binary = Binary::Compiled;
            } else if error.to_string().contains("platform") && !build.pull {
                build.pull = true;
            } else if error.to_string().contains("toomanyrequests") && throttled < 3 {
                throttled += 1;
                tokio::time::sleep(Duration::from_secs(2 << throttled)).await;
            } else {
                let tail: String = log[log.len().saturating_sub(10)..].iter().map(|line| format!("\n{line}")).collect();
                let next = match error.to_string() {
                    _ if does_not_run => "BRAIN_BASE_IMAGE needs a glibc as new as BUILDER_IMAGE's",
                    text if text.contains("authorization token has expired") => "docker logout public.ecr.aws",
                    text if text.contains("platform") || tail.contains("exec format error") => {
                        "check that BRAIN_BASE_IMAGE exists for NODE_ARCH; if this daemon cannot build for it, set BRAIN_BINARY or BRAIN_IMAGE"
                    }
                    _ => "run this command again, or set BRAIN_IMAGE to a published image",
                };
                bail!(Failure::failed(format!("build the brain image: {error:#}{tail}")).hint(next));
            }
        }
    }

    pub async fn push(&self, repository: &str, tag: &str, login: Option<&Login>, step: &Progress) -> Result<()> {
        // Older daemons refuse a push that has no credentials header.
        let login = Some(login.map(Login::for_daemon).unwrap_or_default());
        let progress = self.docker.push_image(repository, Some(PushImageOptionsBuilder::new().tag(tag).build()), login);
        let show = |info: bollard::models::PushImageInfo| {
            let sent = info
                .progress_detail
                .and_then(|detail| Some(format!("{} of {} MB", detail.current? >> 20, detail.total? >> 20)));
            step.detail(&sent.or(info.status).unwrap_or_default());
        };
        self.drain(progress, show).await.with_context(|| format!("push {repository}:{tag}"))
    }
}
