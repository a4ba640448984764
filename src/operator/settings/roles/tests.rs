use std::path::Path;

use super::*;
use crate::operator::settings::Settings;

fn read(env: &str, toml: &str) -> Result<Settings, String> {
    Settings::from_files(env, toml).map_err(|error| error.to_string())
}

fn role(env: &str, body: &str) -> RoleSettings {
    read(env, &format!("[roles.reader]\n{body}")).unwrap().roles.pop_first().unwrap().1
}

#[test]
fn a_role_inherits_the_image_and_the_sizes_but_no_destination() {
    let env = "HANDS_IMAGE=team/hands:1\nHANDS_MEMORY=3Gi\nHANDS_CPU=1\nPOOL_SIZE=9\n\
               HANDS_EGRESS='https://a.test credential=A'\nHTTP_DESTINATIONS=https://b.test";
    let reader = role(env, "");
    assert_eq!(reader.hands.image.as_str(), "team/hands:1");
    assert_eq!([reader.hands.memory.request.as_str(), reader.hands.cpu.request.as_str()], ["3Gi", "1"]);
    assert_eq!(reader.hands.pool_size, 1);
    assert_eq!(reader.all_destinations().count(), 0);
}

#[test]
fn a_roles_own_values_replace_the_flat_ones() {
    let body = "image = 'team/reader:2'\npool_size = 0\ncpu = 0.5\nmemory = '512Mi'\nworkspace_size = '64Mi'\n\
                input_size = 'none'\npolicy = 'reader.dw'\negress = ['https://a.test write', 'https://b.test']";
    let reader = role("HANDS_MEMORY=3Gi", body);
    assert_eq!(reader.hands.image.as_str(), "team/reader:2");
    assert_eq!(reader.hands.pool_size, 0);
    assert_eq!(reader.hands.cpu.request.as_str(), "0.5");
    let sizes = reader.hands.sizes();
    assert_eq!([sizes.memory, sizes.workspace], ["512Mi", "64Mi"]);
    assert_eq!(sizes.input, None);
    assert_eq!(reader.policy_file.unwrap(), Path::new("team/reader.dw"));
    assert_eq!(reader.hands_egress.iter().map(|origin| origin.write).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_roles_credential_comes_from_the_flat_settings() {
    let toml = "[roles.reader]\ndestinations = ['https://a.test credential=KEY']";
    let settings = read("HTTP_CREDENTIAL_KEY='X-Key: 12345678'", toml).unwrap();
    assert!(settings.credentials.contains_key("KEY"));
    assert!(settings.destinations.is_empty());
}

#[test]
fn one_word_of_instructions_is_a_path() {
    let instructions = |text: &str| role("", &format!("instructions = '{text}'")).instructions.unwrap();
    assert_eq!(instructions("reader.md"), Instructions::File("team/reader.md".into()));
    assert_eq!(instructions("Read the README.md"), Instructions::Text("Read the README.md".into()));
    assert_eq!(instructions("指示.md"), Instructions::File("team/指示.md".into()));
    assert_eq!(instructions("只读文件。"), Instructions::Text("只读文件。".into()));
}

#[test]
fn every_problem_is_named_with_its_line() {
    let toml = "\
[role.reader]
[roles.writer]
poolsize = 1
HANDS_EGRESS = []
colour = 'red'
memory = 512
egress = ['https://a.test/path']
destinations = [1]
[roles.default]
[roles.Big]
[roles.small]
memory = '2Gi'
memory_limit = '1Gi'
";
    insta::assert_snapshot!(read("", toml).unwrap_err());
}

#[test]
fn what_is_no_toml_is_refused_without_being_quoted() {
    let problem = read("", "[roles.a]\n\nimage = hunter2 x").unwrap_err();
    assert!(problem.starts_with("team/bh.toml:3: ") && !problem.contains("hunter2"), "{problem}");
    assert!(read("", "[[roles]]\nname = 'a'").unwrap_err().contains("each headed [roles.NAME]"));
}

#[test]
fn too_many_roles_are_refused() {
    let toml: String = (0..=MAX_ROLES).map(|number| format!("[roles.r{number}]\n")).collect();
    assert!(read("", &toml).unwrap_err().contains("at most 24 roles"));
}
