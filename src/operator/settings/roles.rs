//! The tables `[roles.NAME]` of `bh.toml`.

use std::collections::BTreeMap;

use super::error::{Expected, SettingsError};
use super::hands::HandsWishes;
use super::model::{HandsSettings, Instructions, RoleSettings};
use super::toml_file::{Table, TomlFile, TomlReader};
use super::values::InputSize;
use super::{keys, parse};
use crate::shared::role::RoleName;
use crate::shared::text::join;

/// `verify` holds two sandboxes of each role at once, which must fit the default ceiling of an install.
pub(super) const MAX_ROLES: usize = 24;

/// `flat` is what the flat settings ask of the default role.
pub(super) fn read_roles<'a>(
    toml: &mut TomlReader<'a>,
    tables: Vec<Table<'a>>,
    file: &TomlFile,
    flat: &HandsWishes,
) -> BTreeMap<RoleName, RoleSettings> {
    let mut roles = BTreeMap::new();
    if let Some(excess) = tables.get(MAX_ROLES) {
        toml.refuse(excess, format!("an install has at most {MAX_ROLES} roles"));
    }

    for mut table in tables.into_iter().take(MAX_ROLES) {
        match table.name.parse::<RoleName>() {
            Ok(RoleName::DEFAULT) => toml.refuse(&table, "the default role is described by the flat settings"),
            Ok(name) => roles.extend(read_role(toml, &mut table, file, flat).map(|role| (name, role))),
            Err(invalid) => toml.refuse(&table, invalid),
        }
    }
    roles
}

fn read_role<'a>(
    toml: &mut TomlReader<'a>,
    table: &mut Table<'a>,
    file: &TomlFile,
    flat: &HandsWishes,
) -> Option<RoleSettings> {
    let hands = read_hands(toml, table, flat.clone());
    let policy_file = toml.value(table, "policy", parse::path).map(|path| file.resolve(path));
    let instructions = toml.value(table, "instructions", any_text).map(|text| instructions(text, file));
    let hands_egress = toml.list(table, "egress", keys::HANDS_EGRESS.parse);
    let destinations = toml.list(table, "destinations", keys::HTTP_DESTINATIONS.parse);
    toml.refuse_other_keys(table);

    Some(RoleSettings { hands: resolve(toml, table, hands)?, policy_file, instructions, destinations, hands_egress })
}

/// The role in which an agent's own program runs. It has no destination, no input and no volume.
pub(super) fn read_agents_role<'a>(
    toml: &mut TomlReader<'a>,
    table: &mut Table<'a>,
    flat: &HandsWishes,
) -> Option<RoleSettings> {
    let mut hands = read_pod(toml, table, flat.clone());
    hands.input_size = InputSize(None);
    hands.storage = None;
    hands.workspace_size = None;
    let hands = resolve(toml, table, hands)?;
    Some(RoleSettings {
        hands,
        policy_file: None,
        instructions: None,
        destinations: Vec::new(),
        hands_egress: Vec::new(),
    })
}

pub(super) fn role_name(text: &str) -> Result<RoleName, Expected> {
    text.parse().map_err(|_| Expected::new("the name of a role, such as default"))
}

/// A complaint for each of the `named` roles that is not one of `roles`.
pub(super) fn unknown_roles<'a>(named: impl IntoIterator<Item = &'a RoleName>, roles: &[RoleName]) -> Vec<String> {
    let known = join(roles.iter().map(RoleName::as_str));
    let unknown = named.into_iter().filter(|role| !roles.contains(role));
    unknown.map(|role| format!("there is no role {role}; the roles are: {known}")).collect()
}

fn resolve(toml: &mut TomlReader, table: &Table, hands: HandsWishes) -> Option<HandsSettings> {
    hands.resolve().map_err(|error| toml.refuse(table, in_terms_of_a_role(&error))).ok()
}

/// A role has the flat settings' image and sizes unless it names its own. A large default pool is not inherited.
fn read_pod<'a>(toml: &mut TomlReader<'a>, table: &mut Table<'a>, mut hands: HandsWishes) -> HandsWishes {
    hands.image = toml.value(table, "image", keys::HANDS_IMAGE.parse).unwrap_or(hands.image);
    hands.pool_size = toml.value(table, "pool_size", pool_size).unwrap_or(keys::POOL_SIZE.default_value());
    hands.cpu = toml.value(table, "cpu", keys::HANDS_CPU.parse).unwrap_or(hands.cpu);
    hands.cpu_limit = toml.value(table, "cpu_limit", keys::HANDS_CPU_LIMIT.parse).or(hands.cpu_limit);
    hands.memory = toml.value(table, "memory", keys::HANDS_MEMORY.parse).or(hands.memory);
    hands.memory_limit = toml.value(table, "memory_limit", keys::HANDS_MEMORY_LIMIT.parse).or(hands.memory_limit);
    hands
}

fn read_hands<'a>(toml: &mut TomlReader<'a>, table: &mut Table<'a>, flat: HandsWishes) -> HandsWishes {
    let mut hands = read_pod(toml, table, flat);
    hands.workspace_size =
        toml.value(table, "workspace_size", keys::HANDS_WORKSPACE_SIZE.parse).or(hands.workspace_size);
    hands.input_size = toml.value(table, "input_size", keys::HANDS_INPUT_SIZE.parse).unwrap_or(hands.input_size);
    hands.storage = toml.value(table, "storage", keys::HANDS_STORAGE.parse).or(hands.storage);
    hands
}

fn pool_size(text: &str) -> Result<usize, Expected> {
    if text == "0" {
        return Ok(0);
    }
    (keys::POOL_SIZE.parse)(text).map_err(|expected| Expected::new(format!("0, or {expected}")))
}

fn any_text(text: &str) -> Result<String, Expected> {
    if text.trim().is_empty() || text.contains('\0') {
        return Err(Expected::new("a text, or the path of a file that holds one"));
    }
    Ok(text.to_owned())
}

/// One word is a path, so that a misspelt path is an error and is not given to the model as its instructions.
fn instructions(text: String, file: &TomlFile) -> Instructions {
    let path = file.resolve(&text);
    // A sentence in Chinese or Japanese has no spaces either, but it does not end as a file's name does.
    let is_one_word = !text.contains(char::is_whitespace) && text.ends_with(|last: char| last.is_ascii());
    if is_one_word || path.is_file() { Instructions::File(path) } else { Instructions::Text(text) }
}

fn in_terms_of_a_role(error: &SettingsError) -> String {
    let SettingsError::LimitBelowRequest { limit, request } = error else { return error.to_string() };
    let own_key = |flat_key: &str| flat_key.trim_start_matches("HANDS_").to_lowercase();
    format!("the role's {} is below its {}; it inherits {limit} and {request}", own_key(limit), own_key(request))
}

#[cfg(test)]
mod tests;
