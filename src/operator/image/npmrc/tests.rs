//! Tests of npm's settings, in a home folder of their own.

use std::fs;

use secrecy::ExposeSecret;

use super::*;

/// Reads `files` from the home folder. `HOME` in a variable's value stands for that folder.
fn read(files: &[(&str, &[u8])], variables: &[(&str, &str)]) -> NpmConfig {
    let home = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let folder = home.path().to_str().unwrap();
    let variables = variables.iter().map(|(name, value)| (name.to_string(), value.replace("HOME", folder)));
    NpmConfig::read(&variables.collect(), Some(home.path())).unwrap()
}

fn registry(config: &NpmConfig) -> Option<String> {
    config.registry_for("@anthropic-ai").unwrap().map(|registry| registry.url.into())
}

fn authorization(npmrc: &str, registry: &str) -> Option<String> {
    let config = read(&[(".npmrc", npmrc.as_bytes())], &[("TOKEN", "from-variable")]);
    config.authorization_for(&registry.parse().unwrap()).map(|header| header.expose_secret().to_owned())
}

#[test]
fn the_registry_is_found_however_the_file_was_typed_or_saved() {
    let files: [&[u8]; _] = [
        b"registry=https://r.example/npm/",
        b"  registry = https://r.example/npm/  \r\nfund=false\r\n",
        b"fund=false\rregistry=https://r.example/npm/\r",
        b"\xef\xbb\xbfregistry=https://r.example/npm/\n",
        b"; caf\xe9\nregistry=\"https://r.example/npm/\"\n",
        b"registry='https://r.example/npm/' ; ours\n# registry=https://other.example\n",
        b"registry=https://r.example/npm/ # ours\n;registry=https://other.example\n",
        b"registry=https://other.example\nalways-auth\nregistry=https://r.example/npm/\n",
        b"registry=https://${HOST}/npm/${UNSET?}\n[section]\nregistry=https://other.example\n",
        b"\"@anthropic-ai:registry\"=https://r.example/npm/\nregistry=https://other.example\n",
        b"registry=https://r.example/npm/\n@other:registry=https://other.example\n",
    ];
    for file in files {
        let found = registry(&read(&[(".npmrc", file)], &[("HOST", "r.example")]));
        assert_eq!(found.as_deref(), Some("https://r.example/npm/"), "{}", file.escape_ascii());
    }
}

#[test]
fn settings_without_a_registry_name_none() {
    assert_eq!(registry(&read(&[], &[("npm_config_registry", "")])), None);
    assert_eq!(registry(&read(&[(".npmrc", b"registry=\n//r.example/:_authToken=secret")], &[])), None);
}

#[test]
fn a_variable_beats_the_users_file_which_beats_the_global_one() {
    let files: &[(&str, &[u8])] = &[
        (".npmrc", b"registry=https://user.example"),
        ("chosen", b"registry=https://chosen.example"),
        ("node/bin/node", b""),
        ("node/etc/npmrc", b"registry=https://global.example"),
    ];
    let path = ("PATH", "HOME/absent:HOME/node/bin");
    let with = |variable| registry(&read(files, &[path, variable])).unwrap();
    assert_eq!(with(("npm_config_registry", "https://variable.example")), "https://variable.example/");
    assert_eq!(with(("NPM_CONFIG_REGISTRY", "https://variable.example")), "https://variable.example/");
    assert_eq!(with(("NPM_CONFIG_USERCONFIG", "~/chosen")), "https://chosen.example/");
    assert_eq!(with(("npm_config_fund", "false")), "https://user.example/");
    assert_eq!(with(("npm_config_userconfig", "HOME/absent")), "https://global.example/");
}

#[test]
fn a_registry_that_is_no_url_is_refused_without_being_quoted() {
    let config = read(&[(".npmrc", b"registry=me:hunter2@r.example")], &[]);
    let message = config.registry_for("@anthropic-ai").err().unwrap().to_string();
    assert!(message.ends_with(".npmrc is not an http:// or https:// URL"), "{message}");
    assert!(!message.contains("hunter2"));
}

#[test]
fn each_form_of_login_becomes_its_header() {
    for (npmrc, header) in [
        ("//r.example/a/b/:_authToken=abc==", "Bearer abc=="),
        ("//r.example/a/b:_authToken=${TOKEN}", "Bearer from-variable"),
        ("//r.example/:_authToken=wide\n//r.example/a/:_authToken=narrow", "Bearer narrow"),
        ("//r.example/:_auth=\"bWU6cHc=\"", "Basic bWU6cHc="),
        ("//r.example/:username=me\n//r.example/:_password=cHc=", "Basic bWU6cHc="),
    ] {
        for registry in ["https://r.example/a/b/", "https://r.example/a/b"] {
            assert_eq!(authorization(npmrc, registry).as_deref(), Some(header), "{npmrc}");
        }
    }
}

#[test]
fn a_login_is_only_for_the_registry_that_it_names() {
    for npmrc in [
        "//other.example/:_authToken=secret",
        "//r.example:8443/:_authToken=secret",
        "//r.example/other/:_authToken=secret",
        "//r.example/np:_authToken=secret",
        "//r.example/:_authToken=${UNSET}",
        "_authToken=secret",
    ] {
        assert_eq!(authorization(npmrc, "https://r.example/npm/"), None, "{npmrc}");
    }
}
