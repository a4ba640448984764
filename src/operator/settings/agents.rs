//! The tables `[agents.NAME]` of `bh.toml`.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::error::Expected;
use super::hands::HandsWishes;
use super::model::RoleSettings;
use super::parse::is_made_of;
use super::remote::{Remote, read_remote};
use super::roles::{read_agents_role, role_name, unknown_roles};
use super::toml_file::{Table, TomlReader, word};
use crate::shared::agents::{AgentName, AgentRules, ModelRules, ModelServer, Preset, Prices, Program};
use crate::shared::role::RoleName;
use crate::shared::text::join;

const MAX_MODEL_LENGTH: usize = 256;
const MAX_FIELD_LENGTH: usize = 64;
const PRICE_KEYS: [&str; 4] = ["input_price", "output_price", "cache_read_price", "cache_write_price"];

pub(super) struct DeclaredAgent {
    pub name: AgentName,
    pub rules: AgentRules,
    /// The sandboxes in which the agent's own program runs.
    pub own_role: RoleSettings,
}

/// `roles` are those that an agent may use, and `flat` is what the flat settings ask of the default role.
pub(super) fn read_agent<'a>(
    toml: &mut TomlReader<'a>,
    table: &mut Table<'a>,
    roles: &[RoleName],
    flat: &HandsWishes,
) -> Option<DeclaredAgent> {
    let name: AgentName = table.name.parse().map_err(|invalid| toml.refuse(table, invalid)).ok()?;
    if roles.contains(&name.own_role()) {
        toml.refuse(table, format!("this agent's sandboxes need the name of the role {}", name.own_role()));
    }
    let program = read_program(toml, table);
    let own_role = read_agents_role(toml, table, flat);
    if program == Some(Program::Preset(Preset::Codex)) && !table.has("model") {
        toml.refuse(table, "Codex speaks only OpenAI's Responses API, so it needs a model that has this API");
    }
    let model = read_model(toml, table);
    let allowed = toml.each(table, "roles", role_name).unwrap_or_else(|| roles.to_vec());
    for fault in unknown_roles(&allowed, roles) {
        toml.refuse(table, fault);
    }
    toml.refuse_other_keys(table);
    let rules = AgentRules { program: program?, model, roles: allowed.into_iter().unique().collect() };
    Some(DeclaredAgent { name, rules, own_role: own_role? })
}

/// An agent that is named after a preset, and says nothing else of its program, is that preset.
fn read_program<'a>(toml: &mut TomlReader<'a>, table: &mut Table<'a>) -> Option<Program> {
    let has_command = table.has("command");
    let has_preset = table.has("preset");
    let command = toml.each(table, "command", word).map(Program::Command);
    let chosen = toml.value(table, "preset", preset).map(Program::Preset);
    match (has_command, has_preset, preset(&table.name)) {
        (true, false, _) => command,
        (false, true, _) => chosen,
        (false, false, Ok(named)) => Some(Program::Preset(named)),
        (true, true, _) | (false, false, Err(_)) => {
            toml.refuse(table, format!("an agent needs either a command, or a preset ({})", preset_names()));
            None
        }
    }
}

fn read_model<'a>(toml: &mut TomlReader<'a>, table: &mut Table<'a>) -> ModelRules {
    let has_server = table.has("model_url");
    if has_server && !table.has("model") {
        toml.refuse(table, "an agent with a model_url needs the name of its model");
    }
    if !has_server && (table.has("credential") || table.has("private")) {
        toml.refuse(table, "credential and private need a model_url");
    }
    let id = toml.value(table, "model", model_id);
    let server = read_remote(toml, table, "model_url").map(|Remote { destination, path }| {
        let path = path.trim_end_matches('/').to_owned();
        ModelServer { destination, path }
    });
    let prices = read_prices(toml, table);
    let extra_fields = toml.each(table, "extra_fields", field_name).unwrap_or_default();
    ModelRules { id, server, prices, extra_fields: BTreeSet::from_iter(extra_fields) }
}

fn read_prices<'a>(toml: &mut TomlReader<'a>, table: &mut Table<'a>) -> Option<Prices> {
    let has_any = PRICE_KEYS.iter().any(|key| table.has(key));
    if has_any && !(table.has("input_price") && table.has("output_price")) {
        toml.refuse(table, "an agent with prices needs both input_price and output_price");
    }
    let [input, output, cache_read, cache_write] = PRICE_KEYS.map(|key| toml.value(table, key, price));
    let input = input?;
    Some(Prices {
        input,
        output: output?,
        cache_read: cache_read.unwrap_or(input),
        cache_write: cache_write.unwrap_or(input),
    })
}

fn preset(text: &str) -> Result<Preset, Expected> {
    let found = Preset::ALL.into_iter().find(|preset| preset.as_str() == text);
    found.ok_or_else(|| Expected::new(format!("one of: {}", preset_names())))
}

fn preset_names() -> String {
    join(Preset::ALL.map(Preset::as_str))
}

fn model_id(text: &str) -> Result<String, Expected> {
    if !is_made_of(text, MAX_MODEL_LENGTH, |character| character.is_ascii_graphic()) {
        return Err(Expected::new("the name by which the provider knows a model, with no space in it"));
    }
    Ok(text.to_owned())
}

fn field_name(text: &str) -> Result<String, Expected> {
    if !is_made_of(text, MAX_FIELD_LENGTH, |character| character.is_ascii_alphanumeric() || "_-".contains(character)) {
        return Err(Expected::new("the name of a field of a request"));
    }
    Ok(text.to_owned())
}

fn price(text: &str) -> Result<f64, Expected> {
    let number = text.parse().ok().filter(|price: &f64| price.is_finite() && *price >= 0.0);
    number.ok_or(Expected::new("the US dollars that a million tokens cost, such as 3 or 0.25"))
}

#[cfg(test)]
mod tests;
