//! Gives each command the flags of the settings that it can honour, and refuses the others.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use itertools::Itertools;

use super::scope::{self, Scope, TARGET_KEYS};
use crate::operator::settings::{Flags, KeyInfo, catalog, keys};
use crate::operator::ui::Failure;
use crate::shared::text::join;

pub const HEADING: &str = "Settings";
/// With more flags than this, a command's help describes those of the target and only names the rest.
const MAX_DESCRIBED_FLAGS: usize = 12;
const ENV_FILE_ID: &str = "env_file";
/// With one of these flags, `audit` reads files and no install.
const OFFLINE_AUDIT_FLAGS: [&str; 2] = ["local", "file"];

/// Adds to each command the flags that apply to it.
pub fn add_to_commands(root: Command) -> Command {
    let env_file = root.get_arguments().find(|arg| arg.get_id() == ENV_FILE_ID).expect("the root has --env-file");
    let hidden_env_file = env_file.clone().hide(true);
    root.mut_subcommands(|command| add_below("", command, &hidden_env_file))
}

/// Lets every flag parse anywhere. One can then stand before its command, and a refusal can say where it belongs.
pub fn accept_everywhere(root: Command) -> Command {
    root.args(catalog::all().filter_map(flag).map(|flag| flag.global(true).hide(true)))
}

fn add_below(parent: &str, command: Command, hidden_env_file: &Arg) -> Command {
    let name = format!("{parent}{}", command.get_name());
    if command.has_subcommands() {
        return command.mut_subcommands(|child| add_below(&format!("{name} "), child, hidden_env_file));
    }
    match Scope::of(&name) {
        Scope::Offline => command.arg(hidden_env_file),
        scope => add_flags(command, scope),
    }
}

fn add_flags(mut command: Command, scope: Scope) -> Command {
    let flags = catalog::all().filter(|key| scope.honours(key)).filter_map(flag).collect_vec();
    let has_room_for_all = flags.len() <= MAX_DESCRIBED_FLAGS;
    let mut only_named = Vec::new();
    for flag in flags {
        let is_described = match scope {
            Scope::Store => flag.get_id() == keys::STORE.info.name,
            _ => has_room_for_all || TARGET_KEYS.iter().any(|key| flag.get_id() == key.name),
        };
        if !is_described {
            only_named.extend(flag.get_long().map(|long| format!("--{long}")));
        }
        command = command.arg(flag.hide(!is_described));
    }
    if only_named.is_empty() {
        return command;
    }
    command.after_help(format!("More settings, which `bh generate settings` describes:\n{}", only_named.join(" ")))
}

fn flag(key: &KeyInfo) -> Option<Arg> {
    let help = match key.default {
        Some(default) => format!("{} [default: {default}]", key.help),
        None => key.help.to_owned(),
    };
    Some(Arg::new(key.name).long(key.flag()?).value_name("VALUE").help(help).help_heading(HEADING))
}

/// The command that was typed, as far as settings are concerned.
pub struct Invocation {
    /// The words that follow `bh`.
    command: String,
    pub flags: Flags,
}

impl Invocation {
    pub fn of(matches: &ArgMatches) -> Self {
        let mut flags = Flags::default();
        for key in catalog::all().filter(|key| key.flag().is_some()) {
            if let Some(value) = matches.get_one::<String>(key.name).filter(|value| !value.is_empty()) {
                flags.insert(key.name, value.clone());
            }
        }
        Self { command: command_words(matches), flags }
    }

    pub fn scope(&self) -> Scope {
        Scope::of(&self.command)
    }

    /// Fails if the command would have to ignore a flag.
    pub fn check(&self) -> Result<(), Failure> {
        let is_refused = |key: &&KeyInfo| self.flags.contains_key(key.name) && !self.scope().honours(key);
        let refused = catalog::all().filter(is_refused).collect_vec();
        let Some(first) = refused.first() else { return Ok(()) };
        let message = format!("`bh {}` cannot honour {}", self.command, join(refused.iter().map(|key| dashed(key))));
        Err(Failure::usage(message).hint(where_it_belongs(first)))
    }
}

fn command_words(root: &ArgMatches) -> String {
    let mut words = Vec::new();
    let mut matches = root;
    while let Some((name, below)) = matches.subcommand() {
        words.push(name.to_owned());
        matches = below;
    }
    if words == ["audit"] {
        let is_given = |id: &&str| matches.value_source(id) == Some(ValueSource::CommandLine);
        words.extend(OFFLINE_AUDIT_FLAGS.into_iter().filter(is_given).map(|flag| format!("--{flag}")));
    }
    words.join(" ")
}

fn where_it_belongs(key: &KeyInfo) -> String {
    let flag = dashed(key);
    if scope::install_keys().contains(key) {
        format!("`bh setup {flag} VALUE` changes the install; then run this command without the flag")
    } else if Scope::Setup.honours(key) {
        format!("leave out {flag}, which is for commands such as `bh setup`")
    } else {
        let command = if Scope::Verify.honours(key) { "verify" } else { "drive" };
        format!("leave out {flag}, which is for `bh {command}`; `bh setup` does not store it")
    }
}

fn dashed(key: &KeyInfo) -> String {
    format!("--{}", key.flag().unwrap_or_default())
}
