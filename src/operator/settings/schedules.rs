//! The tables `[schedules.NAME]` of `bh.toml`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use arrayvec::ArrayString;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use url::Url;

use super::destinations::is_credential_name;
use super::error::Expected;
use super::model::Instructions;
use super::parse;
use super::roles::{role_name, unknown_roles};
use super::toml_file::{Table, TomlFile, TomlReader};
use crate::shared::agents::{AgentName, Agents};
use crate::shared::ids::HistoryName;
use crate::shared::role::RoleName;

/// With this length, the names of a CronJob's Jobs are still valid labels.
const MAX_NAME_LENGTH: usize = 32;
const CRON_JOB_PREFIX: &str = "schedule-";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1800);
const CRON_WORDS: [&str; 7] = ["@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually"];
/// The largest number in each field of a cron expression, which also takes the names of months and days.
const CRON_MAXIMA: [u32; 5] = [59, 23, 31, 12, 6];

pub type Schedules = BTreeMap<ScheduleName, Schedule>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ScheduleName(ArrayString<MAX_NAME_LENGTH>);

#[derive(Clone, Debug, thiserror::Error)]
#[error("a schedule's name has up to {MAX_NAME_LENGTH} lowercase letters, digits and inner dashes")]
pub struct InvalidScheduleName;

#[derive(Clone, Debug)]
pub struct Schedule {
    /// A schedule without this runs only when it is started.
    pub cron: Option<String>,
    pub is_suspended: bool,
    pub time_zone: String,
    pub prompt: Instructions,
    pub role: RoleName,
    pub agent: Option<AgentName>,
    pub history: HistoryName,
    pub repository: Option<Repository>,
    pub timeout: Duration,
    pub max_turns: Option<u32>,
    pub max_tokens: Option<u64>,
    pub budget_per_run: Option<f64>,
    pub daily_budget: Option<DailyBudget>,
}

/// The git repository that a run starts from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repository {
    pub url: String,
    pub branch: Option<String>,
    /// The NAME of a setting `HTTP_CREDENTIAL_NAME`.
    pub credential: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DailyBudget {
    pub usd: f64,
    /// A day starts at midnight here.
    pub time_zone: String,
}

impl Schedule {
    pub fn credential(&self) -> Option<&String> {
        self.repository.as_ref()?.credential.as_ref()
    }
}

impl ScheduleName {
    /// The name of the schedule's CronJob.
    pub fn cron_job(&self) -> String {
        format!("{CRON_JOB_PREFIX}{self}")
    }

    pub fn of_cron_job(name: &str) -> Option<Self> {
        name.strip_prefix(CRON_JOB_PREFIX)?.parse().ok()
    }
}

impl FromStr for ScheduleName {
    type Err = InvalidScheduleName;

    fn from_str(name: &str) -> Result<Self, InvalidScheduleName> {
        ArrayString::from(name).ok().filter(|_| parse::is_dns_label(name)).map(Self).ok_or(InvalidScheduleName)
    }
}

impl TryFrom<String> for ScheduleName {
    type Error = InvalidScheduleName;

    fn try_from(name: String) -> Result<Self, InvalidScheduleName> {
        name.parse()
    }
}

impl From<ScheduleName> for String {
    fn from(name: ScheduleName) -> Self {
        name.to_string()
    }
}

impl fmt::Display for ScheduleName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

pub(super) fn read_schedules<'a>(
    toml: &mut TomlReader<'a>,
    tables: Vec<Table<'a>>,
    file: &TomlFile,
    roles: &[RoleName],
    agents: &Agents,
) -> Schedules {
    let mut schedules = Schedules::new();
    for mut table in tables {
        let Ok(name) = table.name.parse().map_err(|invalid| toml.refuse(&table, invalid)) else { continue };
        let Some(schedule) = read_schedule(toml, &mut table, file, agents) else { continue };
        for fault in unknown_roles([&schedule.role], roles).into_iter().chain(fault_of_agent(&schedule, agents)) {
            toml.refuse(&table, fault);
        }
        schedules.insert(name, schedule);
    }
    schedules
}

fn read_schedule<'a>(
    toml: &mut TomlReader<'a>,
    table: &mut Table<'a>,
    file: &TomlFile,
    agents: &Agents,
) -> Option<Schedule> {
    if table.has("prompt") == table.has("prompt_file") {
        toml.refuse(table, "a schedule needs either a prompt or a prompt_file");
    }
    // A run that crashes cannot say what it has spent, and then counts with all that it was allowed.
    if table.has("budget_per_day") && !table.has("budget_per_run") {
        toml.refuse(table, "budget_per_day needs budget_per_run");
    }
    let text = toml.value(table, "prompt", prompt).map(Instructions::Text);
    let in_file = toml.value(table, "prompt_file", parse::path).map(|path| Instructions::File(file.resolve(path)));
    let cron = toml.value(table, "cron", cron);
    let time_zone = toml.value(table, "time_zone", time_zone).unwrap_or_else(|| "Etc/UTC".into());
    let is_suspended = toml.flag(table, "suspend");
    let agent = toml.value(table, "agent", |name| name.parse().map_err(|_| Expected::new("an agent's name")));
    let usual_role = agent.and_then(|agent| agents.get(&agent)?.roles.first().copied());
    let role = toml.value(table, "role", role_name).or(usual_role).unwrap_or_default();
    let history = toml.value(table, "history", history_name);
    let repository = read_repository(toml, table);
    let timeout = toml.value(table, "timeout", parse::duration).unwrap_or(DEFAULT_TIMEOUT);
    let max_turns = toml.value(table, "max_turns", above_zero);
    let max_tokens = toml.value(table, "max_tokens", above_zero);
    let budget_per_run = toml.value(table, "budget_per_run", parse::dollars);
    let budget_per_day = toml.value(table, "budget_per_day", parse::dollars);
    toml.refuse_other_keys(table);

    Some(Schedule {
        cron,
        is_suspended,
        daily_budget: budget_per_day.map(|usd| DailyBudget { usd, time_zone: time_zone.clone() }),
        time_zone,
        prompt: text.or(in_file)?,
        role,
        agent,
        history: history.or_else(|| table.name.parse().ok())?,
        repository,
        timeout,
        max_turns,
        max_tokens,
        budget_per_run,
    })
}

fn read_repository<'a>(toml: &mut TomlReader<'a>, table: &mut Table<'a>) -> Option<Repository> {
    if !table.has("repository") && (table.has("branch") || table.has("credential")) {
        toml.refuse(table, "branch and credential need a repository");
    }
    let url = toml.value(table, "repository", repository_url);
    let branch = toml.value(table, "branch", branch);
    let credential = toml.value(table, "credential", credential_name);
    if credential.is_some() && url.as_ref().is_some_and(|url| url.scheme() != "https") {
        toml.refuse(table, "a credential goes only to a repository whose URL starts with https://");
    }
    Some(Repository { url: url?.into(), branch, credential })
}

/// Each of these would otherwise fail every run, with nobody there to see it.
fn fault_of_agent(schedule: &Schedule, agents: &Agents) -> Option<String> {
    let Some(name) = schedule.agent else {
        return schedule.max_tokens.map(|_| "max_tokens needs an agent; use budget_per_run".to_owned());
    };
    match agents.get(&name) {
        None => Some(format!("there is no agent {name}")),
        Some(agent) if !agent.roles.contains(&schedule.role) => {
            Some(format!("the agent {name} may not work in the role {}", schedule.role))
        }
        Some(agent) if schedule.budget_per_run.is_some() && !agent.knows_cost() => {
            Some(format!("a budget needs the prices of the agent {name}"))
        }
        Some(_) => None,
    }
}

fn prompt(text: &str) -> Result<String, Expected> {
    if text.trim().is_empty() { Err(Expected::new("a text that is not empty")) } else { Ok(text.to_owned()) }
}

/// The API server has the last word. This finds the usual mistakes before `setup` has changed anything.
fn cron(text: &str) -> Result<String, Expected> {
    let fields: Vec<&str> = text.split_whitespace().collect();
    let is_valid = |(field, max): (&&str, u32)| {
        let is_plain = field.chars().all(|c| c.is_ascii_alphanumeric() || "*,-/?".contains(c));
        let mut ranges = field.split(',').filter_map(|item| item.split('/').next());
        is_plain && ranges.all(|range| range.split('-').filter_map(|end| end.parse::<u32>().ok()).all(|n| n <= max))
    };
    let has_five_fields = fields.len() == CRON_MAXIMA.len() && fields.iter().zip(CRON_MAXIMA).all(is_valid);
    if has_five_fields || CRON_WORDS.contains(&text) {
        return Ok(fields.join(" "));
    }
    Err(Expected::new(
        r#"minute, hour, day, month and weekday (0 to 6), such as "30 6 * * 1-5", or a word such as "@daily""#,
    ))
}

fn time_zone(text: &str) -> Result<String, Expected> {
    let zone = TimeZone::get(text).ok();
    let name = zone.as_ref().and_then(TimeZone::iana_name);
    name.map(str::to_owned).ok_or(Expected::new("the name of a time zone, such as Europe/Berlin"))
}

fn history_name(text: &str) -> Result<HistoryName, Expected> {
    text.parse().map_err(|_| Expected::new("a name of letters, digits and dashes"))
}

fn above_zero<T: FromStr + Default + PartialOrd>(text: &str) -> Result<T, Expected> {
    text.parse().ok().filter(|number| *number > T::default()).ok_or(Expected::new("a whole number above zero"))
}

fn repository_url(text: &str) -> Result<Url, Expected> {
    let is_usable = |url: &Url| {
        let has_secret = !url.username().is_empty() || url.password().is_some() || url.query().is_some();
        matches!(url.scheme(), "https" | "http") && !has_secret
    };
    Url::parse(text).ok().filter(is_usable).ok_or(Expected::new("a URL that starts with https://, with no login in it"))
}

fn branch(text: &str) -> Result<String, Expected> {
    let is_valid = !text.is_empty() && !text.chars().any(|c| c.is_whitespace() || c.is_control());
    if is_valid { Ok(text.to_owned()) } else { Err(Expected::new("the name of a branch or a tag")) }
}

fn credential_name(text: &str) -> Result<String, Expected> {
    if is_credential_name(text) {
        Ok(text.to_owned())
    } else {
        Err(Expected::new("the NAME of a setting HTTP_CREDENTIAL_NAME"))
    }
}

#[cfg(test)]
mod tests;
