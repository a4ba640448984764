//! `bh generate`: prints shell completions, the man page and the manual's reference pages.

use anyhow::Result;
use clap::{Arg, Command};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::setting_flags;
use crate::operator::settings::{self, catalog};
use crate::operator::ui::Printer;
use crate::operator::verify::reports;
use crate::shared::text::join;

const COMMANDS_PREFACE: &str = include_str!("../../../templates/commands-preface.md");
const SETTINGS_PREFACE: &str = include_str!("../../../templates/settings-preface.md");

#[derive(clap::Subcommand)]
pub enum Generate {
    /// Completions for a shell
    Completions { shell: Shell },
    /// The man page, in roff
    Man,
    /// A .env file that documents every setting
    EnvExample,
    /// The command reference, in Markdown
    Commands,
    /// The settings reference, in Markdown
    Settings,
    /// The catalogue of verify's checks, in Markdown
    Checks,
}

impl Generate {
    pub fn run(self, parser: clap::Command, printer: &Printer) -> Result<()> {
        let text = match self {
            Self::Completions { shell } => completions(shell, parser)?,
            Self::Man => man_page(parser)?,
            Self::EnvExample => settings::env_example(),
            Self::Commands => commands_page(parser),
            Self::Settings => settings_page(),
            Self::Checks => reports::manual(),
        };
        printer.styled_data(text.trim_end());
        Ok(())
    }
}

fn completions(shell: Shell, mut root: Command) -> Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut root, "bh", &mut script);
    Ok(String::from_utf8(script)?)
}

fn settings_page() -> String {
    let mut page = SETTINGS_PREFACE.to_owned();
    for group in catalog::GROUPS {
        page += &format!("\n## {}\n\n| Key | Default | Meaning |\n|---|---|---|\n", group.title);
        for key in group.keys {
            let default = key.default.map(|default| format!("`{default}`")).unwrap_or_default();
            page += &format!("| `{}` | {default} | {} |\n", key.name, key.help);
        }
    }
    page
}

fn commands_page(root: Command) -> String {
    let mut page = COMMANDS_PREFACE.to_owned();
    for command in describe_commands(root) {
        page += &format!("\n## `{}`\n\n{}.\n", command.usage, command.about);
        if !command.arguments.is_empty() {
            page += "\n| Argument | Meaning |\n|---|---|\n";
        }
        for argument in command.arguments {
            page += &format!("| `{}` | {} |\n", argument.usage, argument.help);
        }
    }
    page
}

/// Makes one page for everything. By itself, clap_mangen would point to a page for each command.
fn man_page(root: Command) -> Result<String> {
    let man = Man::new(root.clone());
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man_commands_section(root).to_writer(&mut page)?;
    man.render_options_section(&mut page)?;
    man_settings_section().to_writer(&mut page)?;
    man.render_extra_section(&mut page)?;
    Ok(String::from_utf8(page)?)
}

/// In roff, `SH` is a heading, `TP` is a term with its paragraph, and `RS` and `RE` indent what is between them.
fn man_commands_section(root: Command) -> Roff {
    let mut roff = Roff::new();
    roff.control("SH", ["COMMANDS"]);
    for command in describe_commands(root) {
        roff.control("TP", []).text([bold(command.usage)]).text([roman(command.about)]);
        roff.control("RS", []);
        for argument in command.arguments {
            roff.control("TP", []).text([bold(argument.usage)]).text([roman(argument.help)]);
        }
        roff.control("RE", []);
    }
    roff
}

fn man_settings_section() -> Roff {
    let mut roff = Roff::new();
    roff.control("SH", ["SETTINGS"]);
    for key in catalog::all() {
        let flag = key.flag().map(|flag| format!(", --{flag}")).unwrap_or_default();
        let default = key.default.map(|default| format!(" Default: {default}")).unwrap_or_default();
        roff.control("TP", [])
            .text([bold(format!("{}{flag}", key.name))])
            .text([roman(format!("{}{default}", key.help))]);
    }
    roff
}

struct CommandDescription {
    usage: String,
    about: String,
    /// Its own arguments, without the global ones and those of settings.
    arguments: Vec<ArgumentDescription>,
}

struct ArgumentDescription {
    usage: String,
    help: String,
}

fn describe_commands(mut root: Command) -> Vec<CommandDescription> {
    // Building gives each command its full name.
    root.build();
    leaf_commands(&root).into_iter().map(describe_command).collect()
}

/// The visible commands that have no subcommands.
fn leaf_commands(command: &Command) -> Vec<&Command> {
    let is_visible = |child: &&Command| !child.is_hide_set() && child.get_name() != "help";
    let leaves: Vec<&Command> = command.get_subcommands().filter(is_visible).flat_map(leaf_commands).collect();
    if leaves.is_empty() { vec![command] } else { leaves }
}

fn describe_command(command: &Command) -> CommandDescription {
    let is_own = |argument: &&Arg| {
        let is_setting = argument.get_help_heading() == Some(setting_flags::HEADING);
        !is_setting && !argument.is_global_set() && !argument.is_hide_set() && argument.get_id() != "help"
    };
    CommandDescription {
        usage: command.clone().render_usage().to_string().replace("Usage: ", ""),
        about: command.get_about().map(ToString::to_string).unwrap_or_default(),
        arguments: command.get_arguments().filter(is_own).map(describe_argument).collect(),
    }
}

fn describe_argument(argument: &Arg) -> ArgumentDescription {
    let mut help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    // clap also gives a switch the choices `true` and `false`, and a default.
    if argument.get_action().takes_values() {
        let choices = argument.get_possible_values();
        if !choices.is_empty() {
            help += &format!(" ({})", join(choices.iter().map(|choice| choice.get_name())));
        }
        if let Some(default) = argument.get_default_values().first() {
            help += &format!(". Default: {}", default.to_string_lossy());
        }
    }
    ArgumentDescription { usage: argument.to_string(), help: help.trim_start().to_owned() }
}
