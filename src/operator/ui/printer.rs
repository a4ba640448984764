//! Shows a command's events as a terminal display, a plain log or JSON lines.
//!
//! Data goes to stdout, and events go to stderr.

use std::fmt::Display;
use std::fs::File;
use std::io::{IsTerminal, Write};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use console::Style;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::event::{Event, Mark};
use super::failure::{Exit, Failure};
use super::stdout::Stdout;
use super::terminal;
use crate::shared::text::{causes, indent_under, one_line, printable, terminal_safe_json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone)]
pub struct Printer {
    format: Format,
    animated: bool,
    bars: MultiProgress,
    stdout: Stdout,
    /// What stands before each message.
    prefix: String,
    /// Every clone writes its events to this file too, once there is one.
    copy: Arc<OnceLock<File>>,
}

/// An event in the copy of a run's output. The fields are stored, and part of `--output json`.
#[derive(Serialize, Deserialize)]
pub struct CopiedEvent {
    pub time: Timestamp,
    pub event: String,
    /// The event as a plain log shows it.
    pub text: String,
}

/// An event with `--output json`.
#[derive(Serialize)]
struct JsonLine<'a> {
    event: &'static str,
    message: &'a str,
    #[serde(flatten)]
    fields: &'a Event<'a>,
}

impl Printer {
    pub fn new(format: Format) -> Self {
        let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let animated = format == Format::Text && !plain && std::io::stderr().is_terminal();
        let target = if animated { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
        let bars = MultiProgress::with_draw_target(target);
        Self { format, animated, bars, stdout: Stdout::default(), prefix: String::new(), copy: Arc::default() }
    }

    /// A printer whose events name their subject, for work on several subjects at once.
    pub fn about(&self, subject: impl Display) -> Self {
        Self { prefix: format!("{subject}: "), ..self.clone() }
    }

    pub fn copy_events_to(&self, file: File) {
        self.copy.get_or_init(|| file);
    }

    pub fn stdout(&self) -> &Stdout {
        &self.stdout
    }

    pub fn is_json(&self) -> bool {
        self.format == Format::Json
    }

    /// Whether there is a terminal on which to ask the user.
    pub fn can_ask(&self) -> bool {
        std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
    }

    /// Reports an event on stderr.
    pub fn event(&self, event: Event, message: impl Display) {
        let message = format!("{}{message:#}", self.prefix);
        if let Some(mut file) = self.copy.get() {
            let mark = event.mark().text;
            let text = format!("{mark}{}", indent_under(mark, &message));
            let copied = CopiedEvent { time: Timestamp::now(), event: event.name().into(), text };
            // The event is still shown below, and there is nowhere else to report this failure.
            let _ = file.write_all((serde_json::to_string(&copied).expect("events serialise") + "\n").as_bytes());
        }
        if self.is_json() {
            let line = JsonLine { event: event.name(), message: &message, fields: &event };
            let line = serde_json::to_string(&line).expect("events serialise");
            self.styled_note(terminal_safe_json(&line));
        } else {
            self.marked(event.mark(), &message);
        }
    }

    fn marked(&self, mark: Mark, message: &str) {
        let message = indent_under(mark.text, &printable(message));
        self.styled_note(format!("{}{message}", mark.style.for_stderr().apply_to(mark.text)));
    }

    pub fn note(&self, text: impl Display) {
        self.event(Event::Note, text);
    }

    pub fn done(&self, text: impl Display) {
        self.event(Event::Done { seconds: None }, text);
    }

    pub fn warn(&self, text: impl Display) {
        self.event(Event::Warning, text);
    }

    /// Warns of an error that the command goes on after.
    pub fn warn_of(&self, error: &anyhow::Error) {
        self.warn(causes(error.as_ref()));
    }

    pub fn failure(&self, failure: &Failure) {
        // A reader that leaves early, as `head` does, expects no complaint.
        if failure.exit == Exit::PipeClosed {
            return;
        }
        self.event(Event::Error { exit_code: failure.exit.code(), next: failure.hint.as_deref() }, &failure.message);
        if let Some(hint) = &failure.hint
            && !self.is_json()
        {
            self.marked(Mark { text: "next: ", style: Style::new().cyan().bold() }, hint);
        }
    }

    /// Returns the first failure, which decides the exit code, and shows the others.
    pub fn first_failure(&self, outcomes: impl IntoIterator<Item = Result<()>>) -> Result<()> {
        let mut errors = outcomes.into_iter().filter_map(Result::err);
        let Some(first) = errors.next() else { return Ok(()) };
        for other in errors {
            self.failure(&Failure::of(&other));
        }
        Err(first)
    }

    /// Announces work that takes a while.
    pub fn step(&self, text: impl Display) -> Progress {
        if !self.animated {
            self.event(Event::Started, &text);
        }
        self.spinner(text)
    }

    /// Like `step`, for work that only a terminal shows.
    pub fn spinner(&self, text: impl Display) -> Progress {
        let spinner = ProgressBar::new_spinner().with_style(style("{spinner:.cyan} {prefix} {wide_msg:.dim}"));
        let bar = self.bars.add(spinner);
        bar.set_prefix(one_line(&format!("{}{text}", self.prefix)));
        if self.animated {
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        Progress { printer: self.clone(), bar, started: Instant::now() }
    }

    /// Writes text that the caller has made safe to stdout.
    pub fn styled_data(&self, text: impl Display) {
        self.bars.suspend(|| self.stdout.print(format!("{text}\n").as_bytes()));
    }

    /// Writes text that the caller has made safe to stderr. A closed stderr must not stop a command half-way.
    pub fn styled_note(&self, text: impl Display) {
        let _ = self.bars.suspend(|| writeln!(std::io::stderr(), "{text}"));
    }

    /// Writes untrusted text to stdout.
    pub fn data(&self, text: impl Display) {
        self.styled_data(printable(&text.to_string()));
    }

    pub fn json(&self, value: &impl Serialize) {
        let json = serde_json::to_string_pretty(value).expect("reports serialise");
        self.styled_data(terminal_safe_json(&json));
    }

    /// Prints the command's result: `value` with `--output json`, and otherwise `text`.
    pub fn result(&self, value: &impl Serialize, text: impl FnOnce() -> String) {
        if self.is_json() {
            return self.json(value);
        }
        let text = text();
        if !text.is_empty() {
            self.data(text);
        }
    }

    /// Reads one line from the user. Returns `None` at the end of input.
    pub async fn ask(&self, question: &str) -> Result<Option<String>> {
        let printer = self.clone();
        let question = question.to_owned();
        tokio::task::spawn_blocking(move || printer.ask_blocking(&question)).await?
    }

    /// Like `ask`, for a command that has no runtime.
    pub fn ask_blocking(&self, question: &str) -> Result<Option<String>> {
        self.show_question(question);
        let line = std::io::stdin().lines().next().transpose()?;
        Ok(line.map(|line| line.trim().to_owned()))
    }

    pub async fn confirm(&self, question: &str) -> Result<bool> {
        if !self.can_ask() {
            bail!(Failure::usage("there is no terminal to ask for confirmation on").hint("pass --yes"));
        }
        Ok(is_yes(&self.ask(&format!("{question} [y/N]")).await?.unwrap_or_default()))
    }

    /// Like `confirm`, while other work shows its progress. If this is dropped, it takes no later line from the user.
    pub async fn confirm_meanwhile(&self, question: &str) -> Result<bool> {
        // A "y" that was typed before the question cannot be its answer.
        terminal::drop_what_was_typed()?;
        let _hidden = HiddenBars::new(self);
        self.show_question(&format!("{question} [y/N]"));
        Ok(is_yes(&terminal::read_line().await?))
    }

    fn show_question(&self, question: &str) {
        let _ = write!(std::io::stderr(), "{} ", Style::new().bold().for_stderr().apply_to(printable(question)));
    }
}

/// A spinner would draw over a question.
struct HiddenBars<'a>(&'a Printer);

impl<'a> HiddenBars<'a> {
    fn new(printer: &'a Printer) -> Self {
        let _ = printer.bars.clear();
        printer.bars.set_draw_target(ProgressDrawTarget::hidden());
        Self(printer)
    }
}

impl Drop for HiddenBars<'_> {
    fn drop(&mut self) {
        if self.0.animated {
            self.0.bars.set_draw_target(ProgressDrawTarget::stderr());
        }
    }
}

fn is_yes(answer: &str) -> bool {
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the progress template is valid")
}

/// Work in progress. Dropping it clears its line.
pub struct Progress {
    printer: Printer,
    bar: ProgressBar,
    started: Instant,
}

impl Progress {
    /// Says what the step is doing or waiting for now. Only a terminal shows it.
    pub fn detail(&self, text: &str) {
        self.bar.set_message(one_line(text.trim()));
    }

    /// Turns the spinner into a byte counter, with a bar when the total is known.
    pub fn bytes(&self, total: Option<u64>) -> ProgressBar {
        self.bar.set_length(total.unwrap_or(0));
        self.bar.set_style(style(match total {
            Some(_) => "{spinner:.cyan} {prefix} {bar:24.cyan/dim} {bytes}/{total_bytes}",
            None => "{spinner:.cyan} {prefix} {bytes}",
        }));
        self.bar.clone()
    }

    pub fn done(self, text: impl Display) {
        self.bar.finish_and_clear();
        let seconds = self.started.elapsed().as_secs_f64();
        let took = if seconds < 1.0 { String::new() } else { format!(" ({seconds:.0}s)") };
        self.printer.event(Event::Done { seconds: Some(seconds) }, format!("{text}{took}"));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
        self.printer.bars.remove(&self.bar);
    }
}
