//! What this machine makes the brain image with: a Docker daemon, or `bh` alone.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::assemble::{Assembler, Assembly};
use super::claude::{Package, Source};
use super::context::Programs;
use super::daemon::{Daemon, arch_named};
use super::login::Login;
use super::method::{self, Host, Method};
use super::recipe::Recipe;
use super::reference::Reference;
use super::{codex, executable};
use crate::operator::folders;
use crate::operator::settings::{Arch, Settings};
use crate::operator::ui::{Failure, Printer, Progress};

pub struct Builder {
    /// The daemon, or the reason that there is none.
    daemon: Result<Daemon, Failure>,
    method: Method,
    stall_timeout: Duration,
}

/// An image that is ready to be pushed.
pub enum Built<'a> {
    InDaemon(&'a Daemon),
    Assembled(Box<Assembly>),
}

impl Builder {
    /// Fails only if the image needs a compiler, and there is no daemon to run one.
    pub async fn find(settings: &Settings) -> Result<Self> {
        let image = &settings.image;
        let daemon = Daemon::find(settings.wait_timeout).await.map_err(|error| Failure::of(&error));
        let abilities = daemon.as_ref().ok().map(|daemon| daemon.abilities);
        let named = executable::named_by(image)?;
        match (method::choose(&this_host(image.arch)?, abilities, image.arch, named.as_deref()), daemon) {
            (Ok(method), daemon) => Ok(Self { daemon, method, stall_timeout: settings.wait_timeout }),
            (Err(refusal), Ok(_)) => bail!(refusal),
            (Err(refusal), Err(absence)) => Err(anyhow::Error::new(absence).context(refusal)),
        }
    }

    /// What part Docker has in the build.
    pub fn description(&self) -> String {
        let assembling = "bh assembles the image in the registry";
        match (&self.method, &self.daemon) {
            (_, Err(absence)) => format!("not needed, since {assembling} ({absence})"),
            (Method::Build(_), Ok(daemon)) => daemon.description.clone(),
            (Method::Assemble(_), Ok(daemon)) => {
                format!("not needed, since {assembling} ({} is for another architecture)", daemon.description)
            }
            (Method::CompileAndAssemble, Ok(daemon)) => format!("{} compiles bh, and {assembling}", daemon.description),
        }
    }

    /// Makes `recipe` under the name `image`. `login` gives the login to that image's registry.
    pub async fn build(
        &self,
        recipe: &Recipe,
        image: &str,
        login: impl Future<Output = Result<Option<Login>>>,
        printer: &Printer,
    ) -> Result<Built<'_>> {
        let settings = &recipe.settings;
        let source = Source::choose(settings.npm_registry.as_ref())?;
        let package = Package::for_arch(settings.arch);
        let cache = folders::cache()?;
        let codex = codex::fetch(settings, &cache, printer).await?;
        let bh = match &self.method {
            Method::Build(binary) => {
                let programs = Programs { claude: package.fetch(&source, &cache, printer).await?, codex };
                self.daemon()?.build(settings, binary.clone(), programs, image, printer).await?;
                return Ok(Built::InDaemon(self.daemon()?));
            }
            Method::Assemble(path) => executable::open(path, settings.arch)?,
            Method::CompileAndAssemble => self.daemon()?.compile(settings, printer).await?,
        };
        let login = login.await?;
        let base = settings.base.as_str();
        let shares_registry = Reference::parse(base).registry() == Reference::parse(image).registry();
        let base_login = if shares_registry { login.clone() } else { Login::for_pulling(base).await? };
        let assembler = Assembler {
            arch: settings.arch,
            base,
            base_login: base_login.as_ref(),
            image,
            login: login.as_ref(),
            package: &package,
            source: &source,
            codex,
            cache: &cache,
            stall_timeout: self.stall_timeout,
        };
        Ok(Built::Assembled(Box::new(assembler.assemble(bh, printer).await?)))
    }

    fn daemon(&self) -> Result<&Daemon, Failure> {
        self.daemon.as_ref().map_err(Failure::clone)
    }
}

impl Built<'_> {
    /// A push can fail without a word, so the caller must confirm it at the registry.
    pub async fn push(self, repository: &str, tag: &str, login: Option<&Login>, step: &Progress) -> Result<()> {
        let pushed = match self {
            Self::InDaemon(daemon) => daemon.push(repository, tag, login, step).await,
            Self::Assembled(assembly) => assembly.push(&format!("{repository}:{tag}"), login, step).await,
        };
        pushed.with_context(|| format!("push {repository}:{tag}"))
    }
}

fn this_host(nodes: Arch) -> Result<Host> {
    let running = env::current_exe().context("find the running executable")?;
    Ok(Host {
        is_linux: cfg!(target_os = "linux"),
        arch: arch_named(env::consts::ARCH),
        released: executable::released_with(&running, nodes),
        running,
    })
}
