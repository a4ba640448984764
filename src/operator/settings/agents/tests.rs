//! What `[agents.NAME]` means, and how a mistake in it is reported.

use crate::operator::settings::Settings;
use crate::shared::agents::{AgentRules, Preset, Prices, Program};
use crate::shared::role::RoleName;

fn settings(toml: &str) -> Settings {
    Settings::from_files("HANDS_STORAGE=1Gi\nHANDS_EGRESS=https://example.com", toml).unwrap()
}

fn only_agent(toml: &str) -> AgentRules {
    settings(toml).agents.pop_first().unwrap().1
}

#[test]
fn an_agent_has_a_role_of_its_own_with_no_rights() {
    let settings = settings("[agents.mine]\nimage = 'example.com/mine:1'\ncommand = ['mine', '-q']\nmemory = '300Mi'");
    let role = &settings.roles[&"agent-mine".parse().unwrap()];
    assert_eq!(role.hands.image.as_str(), "example.com/mine:1");
    assert_eq!(role.hands.memory.request.as_str(), "300Mi");
    assert!(role.hands.storage.is_none() && role.hands.input.is_none());
    assert_eq!(role.all_destinations().count(), 0);
    assert!(!settings.image.has_codex);
}

#[test]
fn an_agent_may_use_every_role_of_the_hands_unless_it_names_some() {
    let roles = |more: &str| only_agent(&format!("[roles.reader]\n[agents.a]\ncommand = ['a']\n{more}")).roles;
    let reader: RoleName = "reader".parse().unwrap();
    assert_eq!(roles(""), [RoleName::DEFAULT, reader]);
    assert_eq!(roles("roles = ['reader', 'default', 'reader']"), [reader, RoleName::DEFAULT]);
}

#[test]
fn a_preset_is_chosen_by_name_or_by_key_and_a_command_outranks_the_name() {
    assert_eq!(only_agent("[agents.claude-sandboxed]").preset(), Some(Preset::ClaudeSandboxed));
    assert!(settings("[agents.fast]\npreset = 'codex'\nmodel = 'm'").image.has_codex);
    assert_eq!(only_agent("[agents.codex]\ncommand = ['own']").program, Program::Command(vec!["own".into()]));
}

#[test]
fn a_server_of_its_own_is_one_that_only_the_brain_reaches() {
    let toml = "[agents.codex]\nmodel = 'm'\nmodel_url = 'https://models.example.com/v1/'\ncredential = 'KEY'";
    let server = only_agent(toml).model.server.unwrap();
    assert_eq!(server.path, "/v1");
    let settings = settings(toml);
    assert!(settings.brain_destinations().any(|destination| *destination == server.destination));
    assert!(!settings.all_destinations().any(|destination| *destination == server.destination));
}

#[test]
fn the_cache_costs_what_the_input_does_unless_it_has_a_price() {
    let toml = "[agents.a]\ncommand = ['a']\ninput_price = 3\noutput_price = 15.0\ncache_read_price = '0.3'";
    let expected = Prices { input: 3.0, output: 15.0, cache_read: 0.3, cache_write: 3.0 };
    assert_eq!(only_agent(toml).model.prices, Some(expected));
}

#[test]
fn each_mistake_is_refused_with_its_line() {
    let mistakes = [
        ("[agents.Mine]\ncommand = ['a']", "bh.toml:1: an agent's name has up to 26"),
        ("[agents.mine]\nimage = 'a'", "bh.toml:1: an agent needs either a command, or a preset"),
        ("[agents.mine]\npreset = 'gemini'", "bh.toml:2: preset must be one of: codex, claude-sandboxed"),
        ("[agents.mine]\ncommand = 'run it'", "bh.toml:2: command must be a list"),
        ("[agents.codex]", "so it needs a model"),
        ("[agents.claude-sandboxed]\nmodel_url = 'https://example.org'", "needs the name of its model"),
        ("[agents.claude-sandboxed]\ncredential = 'KEY'", "need a model_url"),
        ("[agents.claude-sandboxed]\nroles = ['raeder']", "there is no role raeder"),
        ("[agents.claude-sandboxed]\nroles = ['agent-claude-sandboxed']", "there is no role agent-claude"),
        ("[agents.claude-sandboxed]\negress = ['https://example.org']", "bh.toml:2: egress is not a key"),
        ("[agents.claude-sandboxed]\ninput_price = 3", "needs both input_price and output_price"),
        ("[agents.claude-sandboxed]\ninput_price = -3\noutput_price = nan", "bh.toml:3: output_price must be"),
        ("[roles.agent-a]\n[agents.a]\ncommand = ['a']", "bh.toml:2: this agent's sandboxes need the name"),
    ];
    for (toml, expected) in mistakes {
        let error = Settings::from_files("", toml).unwrap_err().to_string();
        assert!(error.contains(expected), "{toml}\n{error}");
    }
}
