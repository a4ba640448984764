use super::*;
use crate::operator::settings::Settings;

fn read(toml: &str) -> Result<Settings, String> {
    Settings::from_files("HTTP_CREDENTIAL_DEPLOY='X-Key: 12345678'", toml).map_err(|error| error.to_string())
}

#[test]
fn a_server_serves_only_the_default_role_unless_it_names_others() {
    let toml = "[roles.reader]\n\
                [mcp.deploy]\nurl = 'https://deploy.test/mcp'\ncredential = 'DEPLOY'\ntools = ['status', 'app.start']\n\
                [mcp.search]\ncommand = ['search', '--stdio']\nrole = 'reader'\nused_by = ['reader']\ntools = ['find']";
    let settings = read(toml).unwrap();
    let grants = [
        "deploy__app_start for role default, from https://deploy.test/mcp with the credential DEPLOY",
        "deploy__status for role default, from https://deploy.test/mcp with the credential DEPLOY",
        "search__find for role reader, from `search --stdio` in a sandbox of role reader",
    ];
    assert_eq!(settings.mcp_servers.grants(), grants);
    assert!(settings.credentials.contains_key("DEPLOY"));
    assert_eq!(settings.all_destinations().count(), 0, "no role can send its own requests to a server");
    assert_eq!(settings.brain_destinations().count(), 1);
}

#[test]
fn a_tool_can_have_fields_for_the_policy() {
    let toml = "[mcp.deploy]\ncommand = ['server']\n\
                [mcp.deploy.tools.status]\n\
                [mcp.deploy.tools.start]\narguments = { app = 'string', force = 'boolean?' }\nresult.status = 'integer'";
    let settings = read(toml).unwrap();
    let fields = |name| settings.mcp_servers.find(RoleName::DEFAULT, name).unwrap().fields;
    assert_eq!(*fields("deploy__status"), PolicyFields::default());
    let start = fields("deploy__start");
    assert_eq!(start.arguments["app"], Field { kind: FieldKind::String, is_optional: false });
    assert_eq!(start.arguments["force"], Field { kind: FieldKind::Boolean, is_optional: true });
    assert_eq!(start.result["status"].kind, FieldKind::Integer);
}

#[test]
fn a_server_cannot_share_its_origin_with_a_destination() {
    let toml = "[roles.reader]\negress = ['https://deploy.test write']\n\
                [mcp.deploy]\nurl = 'https://deploy.test/mcp'\ntools = ['status']";
    assert!(read(toml).unwrap_err().starts_with("the origin of the MCP server deploy is also a destination"));
}

#[test]
fn every_problem_is_named_with_its_line_and_no_value_is_quoted() {
    let toml = "\
[mcp.Deploy]
[mcp.neither]
[mcp.login]
url = 'https://me:hunter2@deploy.test/mcp'
credential = 'Bearer hunter2'
private = 'yes'
tool = ['a']
[mcp.plain]
url = 'http://deploy.test/mcp'
credential = 'DEPLOY'
used_by = ['nobody']
tools = ['a.b', 'a_b', 'a_name_that_is_much_too_long_for_the_api_of_a_model']
[mcp.local]
command = 'python3 server.py'
tools = ['*']
[mcp.typed]
command = []
[mcp.typed.tools.start]
arguments = { size = 'float', 'a b' = 'string', arguments = 'string' }
results = {}
";
    let problems = read(toml).unwrap_err();
    assert!(!problems.contains("hunter2"));
    insta::assert_snapshot!(problems);
}
