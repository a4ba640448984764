use super::*;
use crate::operator::settings::Settings;

#[test]
fn a_schedule_needs_only_a_prompt_and_turns_runs_on() {
    assert!(Settings::from_files("", "").unwrap().runner.is_none());
    let settings = Settings::from_files("", "[schedules.alert]\nprompt_file = 'alert.md'").unwrap();
    assert!(settings.runner.is_some() && settings.image.has_runner);
    let schedule = &settings.schedules[&"alert".parse().unwrap()];
    assert_eq!(schedule.prompt, Instructions::File("team/alert.md".into()));
    assert_eq!((schedule.history.as_str(), schedule.cron.as_deref()), ("alert", None));
}

#[test]
fn cron_expressions_and_time_zones_are_spelt_as_kubernetes_takes_them() {
    for valid in ["*/90 * * * *", "0,30 6-18 1 JAN-jun mon", "@daily"] {
        assert_eq!(cron(valid).unwrap(), valid);
    }
    for invalid in ["", "* * * *", "0 0 * * * *", "0 24 * * *", "0 0 * * 7", "TZ=UTC 0 0 * *", "daily"] {
        assert!(cron(invalid).is_err(), "{invalid}");
    }
    assert_eq!(time_zone("europe/berlin").unwrap(), "Europe/Berlin");
}

#[test]
fn every_problem_is_named_with_its_line() {
    let toml = r#"
[schedules.Nightly]
[schedules.a]
promt = "Look."
[schedules.b]
prompt = "Look."
time_zone = "Berlin"
role = "reader"
budget_per_day = 5
max_tokens = 100
repository = "https://user:secret@example.com/a.git"
[schedules.c]
prompt = "Look."
agent = "codex"
budget_per_run = 0
repository = "http://example.com/a.git"
credential = "GIT"
"#;
    insta::assert_snapshot!(Settings::from_files("", toml).unwrap_err());
}
