//! The user's npm settings, as far as they name a registry and its login.
//!
//! As for `npm install --global`, a project's own `.npmrc` does not count. It could send any variable to any host.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::SecretString;
use url::{Position, Url};

use crate::operator::folders;
use crate::operator::ui::Failure;
use crate::shared::input::{self, MAX_TOOL_FILE_BYTES};

const VARIABLE_PREFIX: &str = "npm_config_";

type Variables = BTreeMap<String, String>;

/// It holds tokens, so it has no `Debug`.
pub struct NpmConfig {
    entries: BTreeMap<String, Entry>,
}

struct Entry {
    value: String,
    /// The variable or the file that set it.
    origin: String,
}

pub struct Registry {
    pub url: Url,
    pub origin: String,
}

impl NpmConfig {
    pub fn of_this_user() -> Result<Self> {
        let variables =
            env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self::read(&variables.collect(), folders::home().ok().as_deref())
    }

    /// A variable beats the user's file, which beats the global one.
    pub fn read(variables: &Variables, home: Option<&Path>) -> Result<Self> {
        let mut config = Self { entries: BTreeMap::new() };
        for (name, value) in variables {
            if let Some(key) = key_of_variable(name) {
                config.add(key, value.clone(), name);
            }
        }
        let user_file = config.path("userconfig", home).or_else(|| Some(home?.join(".npmrc")));
        if let Some(path) = user_file {
            config.add_file(&path, variables)?;
        }
        let prefix = config.path("prefix", home).or_else(|| node_prefix(variables));
        let global_file = config.path("globalconfig", home).or_else(|| Some(prefix?.join("etc/npmrc")));
        if let Some(path) = global_file {
            config.add_file(&path, variables)?;
        }
        Ok(config)
    }

    /// The registry for the packages of a scope, such as `@name`, if the user has set one.
    pub fn registry_for(&self, scope: &str) -> Result<Option<Registry>> {
        let scoped = self.entries.get(&format!("{scope}:registry"));
        let Some(Entry { value, origin }) = scoped.or(self.entries.get("registry")) else { return Ok(None) };
        match Url::parse(value) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Some(Registry { url, origin: origin.clone() })),
            // The value is not quoted, since it may hold a password.
            _ => {
                let message = format!("the npm registry in {origin} is not an http:// or https:// URL");
                bail!(Failure::usage(message).hint("correct it, or set NPM_REGISTRY"))
            }
        }
    }

    /// The `Authorization` header for a registry. As in npm, the login of its longest matching path counts.
    pub fn authorization_for(&self, registry: &Url) -> Option<SecretString> {
        let host = &registry[Position::BeforeHost..Position::AfterPort];
        for folder in Path::new(registry.path()).ancestors() {
            let place = format!("//{host}{}", folder.to_string_lossy().trim_end_matches('/'));
            if let Some(header) = self.login_at(&format!("{place}/")).or_else(|| self.login_at(&place)) {
                return Some(header.into());
            }
        }
        None
    }

    fn login_at(&self, place: &str) -> Option<String> {
        let field = |name| self.value(&format!("{place}:{name}"));
        if let Some(token) = field("_authToken") {
            return Some(format!("Bearer {token}"));
        }
        if let Some(encoded) = field("_auth") {
            return Some(format!("Basic {encoded}"));
        }
        let password = BASE64_STANDARD.decode(field("_password")?).ok()?;
        let login = [field("username")?.as_bytes(), b":", &password].concat();
        Some(format!("Basic {}", BASE64_STANDARD.encode(login)))
    }

    fn value(&self, key: &str) -> Option<&str> {
        self.entries.get(key).map(|entry| entry.value.as_str())
    }

    fn path(&self, key: &str, home: Option<&Path>) -> Option<PathBuf> {
        let value = self.value(key)?;
        match value.strip_prefix("~/") {
            Some(in_home) => Some(home?.join(in_home)),
            None => Some(value.into()),
        }
    }

    fn add_file(&mut self, path: &Path, variables: &Variables) -> Result<()> {
        let bytes = match input::read(path, MAX_TOOL_FILE_BYTES) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            read => {
                read.with_context(|| Failure::usage(format!("read {}", path.display())).hint("set NPM_REGISTRY"))?
            }
        };
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        for (key, value) in parse(&text, variables) {
            self.add(key, value, &path.display().to_string());
        }
        Ok(())
    }

    /// What was added earlier stays.
    fn add(&mut self, key: String, value: String, origin: &str) {
        if !value.is_empty() {
            self.entries.entry(key).or_insert(Entry { value, origin: origin.to_owned() });
        }
    }
}

/// npm ignores the case of a variable's name, unless the name is that of a registry's login.
fn key_of_variable(name: &str) -> Option<String> {
    let (prefix, key) = name.split_at_checked(VARIABLE_PREFIX.len())?;
    if !prefix.eq_ignore_ascii_case(VARIABLE_PREFIX) {
        return None;
    }
    Some(if key.starts_with("//") { key.to_owned() } else { key.to_lowercase().replace('_', "-") })
}

/// The folder that Node.js is installed under.
fn node_prefix(variables: &Variables) -> Option<PathBuf> {
    let node = env::split_paths(variables.get("PATH")?).find_map(|folder| folder.join("node").canonicalize().ok())?;
    Some(node.parent()?.parent()?.to_owned())
}

/// The keys before the first `[section]`. The last line for a key counts.
fn parse(text: &str, variables: &Variables) -> BTreeMap<String, String> {
    let mut entries = BTreeMap::new();
    for line in text.split(['\r', '\n']).map(str::trim) {
        if line.starts_with('[') {
            break;
        }
        if !line.starts_with([';', '#'])
            && let Some((key, value)) = line.split_once('=')
        {
            entries.insert(expand(unquote(key), variables), expand(unquote(value), variables));
        }
    }
    entries
}

/// Text in quotes, or else the text before a comment.
fn unquote(text: &str) -> &str {
    let text = text.trim();
    for quote in ['"', '\''] {
        if let Some((quoted, _)) = text.strip_prefix(quote).and_then(|rest| rest.split_once(quote)) {
            return quoted;
        }
    }
    text.split_once([';', '#']).map_or(text, |(before, _comment)| before.trim_end())
}

/// Replaces each `${NAME}` and `${NAME?}`. A variable that is not set leaves nothing, so no placeholder is ever sent.
fn expand(mut text: &str, variables: &Variables) -> String {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((name, after)) = rest.split_once('}')
    {
        expanded += before;
        expanded += variables.get(name.trim_end_matches('?')).map_or("", String::as_str);
        text = after;
    }
    expanded + text
}

#[cfg(test)]
mod tests;
