use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use futures::{AsyncBufReadExt, StreamExt};
use jiff::Timestamp;

use super::{Context, parse_duration};
use crate::operator::session::audit_log as local;
use crate::operator::ui::Failure;
use crate::operator::ui::Printer;
use crate::shared::audit::{Chains, Decision, Kind, Record};
use crate::shared::names;
use crate::shared::text::{count, join, one_line, shorten, terminal_safe_json};
use crate::shared::untyped::Object;

#[derive(clap::Args)]
pub struct Audit {
    /// Read this machine's copy of the sessions that it drove, not the brain's log
    #[arg(long)]
    local: bool,
    /// Read a saved log
    #[arg(long, conflicts_with = "local", value_name = "FILE")]
    file: Option<PathBuf>,
    /// Only this session, by name or id
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// Only this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only calls that were denied or refused
    #[arg(long)]
    denied: bool,
    /// Only the last stretch of time, such as 15m
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    since: Option<Duration>,
    /// Keep printing new lines
    #[arg(long, short)]
    follow: bool,
    /// Print nothing but whether every chain is whole from its first line
    #[arg(long, conflicts_with = "follow")]
    check: bool,
}

pub fn verdict(decision: Decision) -> &'static str {
    match decision {
        Decision::Allow => "allow",
        Decision::Deny => "deny",
        Decision::Refuse => "refuse",
    }
}

/// What a call was about, in a few words.
pub fn subject(record: &Record) -> String {
    let input = &record.input;
    let text = match input["host"].as_str() {
        Some(host) => format!("{} {host}:{}{}", input.text("/method"), input["port"], input.text("/path")),
        None => input["command"]
            .as_str()
            .or(input["path"].as_str())
            .or(record.claim.as_deref())
            .unwrap_or_default()
            .to_owned(),
    };
    shorten(&text, 100)
}

fn describe(record: &Record) -> String {
    let (word, detail) = match (record.event, &record.error) {
        (Kind::Decision, error) => (verdict(record.decision), format!("[{}]", error.as_ref().unwrap_or(&record.rule))),
        (Kind::Outcome, Some(error)) => ("error", format!("→ {error}")),
        (Kind::Outcome, None) => {
            let number = ["exit_code", "status"]
                .iter()
                .find_map(|name| Some(format!("{} {}, ", name.replace('_', " "), record.output[name].as_i64()?)));
            ("done", format!("→ {}{} ms", number.unwrap_or_default(), record.millis.unwrap_or(0)))
        }
    };
    let call = [record.tool.clone(), subject(record), detail]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(" ");
    one_line(&format!("{:.0} {} {word:6} {call}", record.time, record.session))
}

struct Reader<'a> {
    filter: &'a Audit,
    printer: &'a Printer,
    chains: Chains,
}

impl Audit {
    fn wants_session(&self, id: &str) -> bool {
        self.session
            .as_ref()
            .is_none_or(|wanted| id == wanted || id.rsplit_once('-').is_some_and(|(name, _)| name == wanted))
    }

    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let mut reader = Reader { filter: &self, printer: &context.printer, chains: Chains::default() };
        if self.local || self.file.is_some() {
            reader.files().await?
        } else {
            reader.brain_log(context).await?
        }
        let Chains { tips, faults, partial } = reader.chains;
        let (sessions, partial) = (
            tips.keys().filter(|id| self.wants_session(id)).count(),
            join(partial.iter().filter(|id| self.wants_session(id))),
        );
        match (faults.len(), self.check) {
            (1.., _) => bail!(Failure::failed(format!("the chain is broken in {}", count(faults.len(), "place")))),
            (0, true) if sessions == 0 => bail!(Failure::undetermined("there is no audit line to check")),
            (0, true) if !partial.is_empty() => bail!(
                Failure::undetermined(format!("the first lines are missing for: {partial}"))
                    .hint("bh audit --local --check")
            ),
            _ if !partial.is_empty() => context
                .printer
                .warn(format!("the first lines are missing for: {partial}; the rest of the chain is whole")),
            _ if sessions == 0 => context.printer.note("there are no audit lines"),
            _ => context.printer.done(format!("the chain is whole in {}", count(sessions, "session"))),
        }
        Ok(())
    }
}

impl Reader<'_> {
    /// Every line is checked, whatever the filter shows.
    fn take(&mut self, line: &str) {
        let (known, filter) = (self.chains.faults.len(), self.filter);
        let read = self.chains.read(line);
        self.chains.faults[known..].iter().for_each(|fault| self.printer.warn(fault));
        let Some((record, line)) = read.filter(|(record, _)| !filter.check && filter.wants_session(&record.session))
        else {
            return;
        };
        let hidden = filter.tool.as_ref().is_some_and(|tool| *tool != record.tool)
            || (filter.denied && record.decision == Decision::Allow)
            || filter.since.is_some_and(|since| record.time < Timestamp::now() - since);
        if !hidden {
            self.printer.styled_data(if self.printer.is_json() { terminal_safe_json(line) } else { describe(&record) });
        }
    }

    async fn brain_log(&mut self, context: &Context) -> Result<()> {
        let target = context.target().await?;
        let kube = target.kube()?;
        let mut lines =
            Box::pin(kube.log(&kube.brain_pod(target.namespace()).await?, names::BRAIN, self.filter.follow).await?)
                .lines();
        while let Some(line) = lines.next().await {
            self.take(&line.context(Failure::undetermined("read the brain's log"))?);
        }
        if self.filter.follow {
            bail!(
                Failure::undetermined("the brain's log has ended; its pod or the API server may have restarted")
                    .hint("run this command again")
            );
        }
        Ok(())
    }

    async fn files(&mut self) -> Result<()> {
        let mut offsets = BTreeMap::new();
        loop {
            let mut paths = match &self.filter.file {
                Some(file) => vec![file.clone()],
                None => std::fs::read_dir(local::folder()?)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?,
            };
            paths.sort_by_cached_key(|path| path.metadata().and_then(|metadata| metadata.modified()).ok());
            for path in paths {
                let mut file = BufReader::new(
                    std::fs::File::open(&path).context(Failure::usage(format!("read {}", path.display())))?,
                );
                let (offset, mut line) = (offsets.entry(path).or_insert(0), Vec::new());
                if *offset > 0 {
                    file.seek(SeekFrom::Start(*offset))?;
                }
                // A line without its end may still be being written.
                while file.read_until(b'\n', &mut line)? > 0 && (line.ends_with(b"\n") || !self.filter.follow) {
                    *offset += line.len() as u64;
                    self.take(&String::from_utf8_lossy(&std::mem::take(&mut line)));
                }
            }
            if !self.filter.follow {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    }
}
