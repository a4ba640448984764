use std::path::Path;

use anyhow::{Context as _, Result, bail};

use super::Context;
use crate::operator::aws::Aws;
use crate::operator::folders;
use crate::operator::settings::sources::Values;
use crate::operator::settings::{Platform, Settings, keys};
use crate::operator::ui::Failure;
use crate::operator::ui::Printer;
use crate::shared::text::join;

#[derive(clap::Args)]
pub struct Init {
    /// Replace an existing file, keeping it as FILE.bak
    #[arg(long)]
    force: bool,
}

/// Asks for one of `choices`. Without a terminal, only a `preferred` or a sole choice will do.
async fn choose(printer: &Printer, key: &str, mut choices: Vec<String>, preferred: Option<String>) -> Result<String> {
    choices.sort();
    let default = preferred
        .filter(|preferred| choices.contains(preferred))
        .or(choices.first().filter(|_| choices.len() == 1).cloned());
    let flag = keys::find(key).and_then(keys::Key::flag).unwrap_or_default();
    if choices.is_empty() {
        bail!(
            Failure::failed(format!("this account has nothing to offer for {key} in this region"))
                .hint("try another --aws-region or --aws-profile")
        );
    }
    if !printer.can_ask() {
        return default.context(
            Failure::usage(format!("there is no terminal to ask for {key} on"))
                .hint(format!("pass --{flag} with one of: {}", join(&choices))),
        );
    }
    printer.note(
        choices
            .iter()
            .enumerate()
            .map(|(index, choice)| format!("{:3}. {choice}\n", index + 1))
            .collect::<String>()
            .trim_end(),
    );
    loop {
        let question = default.as_ref().map_or(format!("{key}:"), |default| format!("{key} [{default}]:"));
        let answer = printer.ask(&question).await?.ok_or_else(Failure::interrupted)?;
        let by_number = answer.parse::<usize>().ok().and_then(|number| choices.get(number.checked_sub(1)?));
        match choices
            .iter()
            .find(|choice| **choice == answer)
            .or(by_number)
            .or(default.as_ref().filter(|_| answer.is_empty()))
        {
            Some(choice) => return Ok(choice.clone()),
            None => printer.warn("type a number or a name from the list"),
        }
    }
}

impl Init {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let (printer, path) = (&context.printer, context.env_file.as_deref().unwrap_or(Path::new(".env")));
        if path.exists() && !self.force {
            bail!(Failure::usage(format!("{} exists", path.display())).hint("edit it, or run `bh init --force`"));
        }
        let settings = Settings::new(Values::merge("", &[], crate::shared::env::env_var, &context.flags)?)?;
        let (values, mut chosen) = (&settings.values, vec![("NAMESPACE", settings.namespace.clone())]);
        let questions = if settings.platform == Platform::Kubernetes {
            chosen.push(("PLATFORM", "kubernetes".into()));
            vec![("KUBE_CONTEXT", crate::operator::target::connect::context_names()?)]
        } else {
            let aws = Aws::new(&settings.aws, settings.request_timeout).await?;
            let identity = aws.identity().await?;
            printer.note(format!("account {} · region {}\nas {}", identity.account, settings.aws.region, identity.arn));
            let (clusters, profiles) = tokio::try_join!(aws.cluster_names(), aws.claude_profiles())?;
            chosen.push(("AWS_REGION", settings.aws.region.clone()));
            vec![("CLUSTER_NAME", clusters), ("BEDROCK_MODEL_ID", profiles)]
        };
        for (key, choices) in questions {
            let given = values.get(key).filter(|value| {
                context.flags.contains_key(key) || (values.origin(key) != "default" && !choices.contains(value))
            });
            if let Some(unknown) = given.as_ref().filter(|given| {
                !choices.iter().any(|choice| choice == *given || given.rsplit('/').next() == Some(choice))
            }) {
                bail!(
                    Failure::usage(format!("{key} {unknown} is not in this account and region"))
                        .hint(format!("choose one of: {}", join(&choices)))
                );
            }
            chosen.push((
                key,
                match given {
                    Some(given) => given,
                    None => choose(printer, key, choices, values.get(key)).await?,
                },
            ));
        }
        chosen.extend(settings.aws.profile.clone().map(|profile| ("AWS_PROFILE", profile)));
        chosen.extend(
            context.flags.iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (*key, value.clone())),
        );
        let text = keys::file(&chosen);
        if path.exists() {
            std::fs::copy(path, path.with_added_extension("bak"))
                .with_context(|| format!("keep a copy of {}", path.display()))?;
        }
        folders::write_whole(path, text.as_bytes())?;
        printer.result(&chosen.into_iter().collect::<std::collections::BTreeMap<_, _>>(), String::new);
        printer.done(format!("wrote {}", path.display()));
        printer.note("next: bh doctor, then bh setup");
        Ok(())
    }
}
