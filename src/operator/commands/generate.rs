use anyhow::Result;

use super::parser;
use crate::operator::settings::keys;
use crate::operator::ui::Printer;

#[derive(clap::Subcommand)]
pub enum Generate {
    /// Completions for a shell
    Completions { shell: clap_complete::Shell },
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

/// Every command that does something, with its full name.
fn leaves(command: &clap::Command) -> Vec<&clap::Command> {
    let children: Vec<&clap::Command> =
        command.get_subcommands().filter(|child| !child.is_hide_set() && child.get_name() != "help").collect();
    if children.is_empty() { vec![command] } else { children.into_iter().flat_map(leaves).collect() }
}

/// A command's usage, its purpose, and its own arguments with their help.
type Entry = (String, String, Vec<(String, String)>);

fn reference() -> Vec<Entry> {
    let mut root = parser();
    root.build();
    let describe = |command: &clap::Command| {
        let own = command
            .get_arguments()
            .filter(|argument| !argument.is_global_set() && !argument.is_hide_set() && argument.get_id() != "help");
        let arguments = own.map(|argument| {
            let takes_value = argument.get_action().takes_values();
            let default = argument
                .get_default_values()
                .first()
                .filter(|_| takes_value)
                .map(|value| format!(". Default: {}", value.to_string_lossy()));
            let choices =
                Some(crate::shared::text::join(argument.get_possible_values().iter().map(|value| value.get_name())))
                    .filter(|choices| takes_value && !choices.is_empty());
            let help = argument
                .get_help()
                .map(ToString::to_string)
                .into_iter()
                .chain(choices.map(|choices| format!("({choices})")));
            (argument.to_string(), help.collect::<Vec<_>>().join(" ") + default.as_deref().unwrap_or_default())
        });
        let usage = command.clone().render_usage().to_string().replace("Usage: ", "");
        (usage, command.get_about().map(ToString::to_string).unwrap_or_default(), arguments.collect())
    };
    leaves(&root).into_iter().map(describe).collect()
}

fn commands() -> String {
    let mut text = include_str!("../../../templates/commands-preface.md").to_owned();
    for (usage, about, arguments) in reference() {
        text += &format!("\n## `{usage}`\n\n{about}.\n");
        if !arguments.is_empty() {
            text += "\n| Argument | Meaning |\n|---|---|\n";
            text.extend(arguments.iter().map(|(argument, help)| format!("| `{argument}` | {help} |\n")));
        }
    }
    text
}

fn settings() -> String {
    let mut text = include_str!("../../../templates/settings-preface.md").to_owned();
    for (title, keys) in keys::GROUPS {
        text += &format!("\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n");
        let default =
            |key: &keys::Key| if key.default.is_empty() { String::new() } else { format!("`{}`", key.default) };
        text.extend(keys.iter().map(|key| format!("| `{}` | {} | {} |\n", key.name, default(key), key.help)));
    }
    text
}

/// One page for everything: clap_mangen alone would point at a page for each command.
fn man(out: &mut Vec<u8>) -> Result<()> {
    use clap_mangen::roff::{Roff, bold, roman};
    let page = clap_mangen::Man::new(parser());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    let mut roff = Roff::new();
    roff.control("SH", ["COMMANDS"]);
    for (usage, about, arguments) in reference() {
        roff.control("TP", []).text([bold(usage)]).text([roman(about)]).control("RS", []);
        for (argument, help) in arguments {
            roff.control("TP", []).text([bold(argument)]).text([roman(help)]);
        }
        roff.control("RE", []);
    }
    roff.to_writer(out)?;
    page.render_options_section(out)?;
    Ok(page.render_extra_section(out)?)
}

impl Generate {
    pub fn run(self, printer: &Printer) -> Result<()> {
        let mut out = Vec::new();
        match self {
            Self::Completions { shell } => clap_complete::generate(shell, &mut parser(), "bh", &mut out),
            Self::Man => man(&mut out)?,
            Self::EnvExample => out.extend(keys::file(&[("CLUSTER_NAME", String::new())]).bytes()),
            Self::Commands => out.extend(commands().bytes()),
            Self::Settings => out.extend(settings().bytes()),
            Self::Checks => out.extend(crate::operator::verify::reports::manual().bytes()),
        }
        printer.styled_data(String::from_utf8(out)?.trim_end());
        Ok(())
    }
}
