//! Tests of the whole way from what the user wrote to `Settings`.

use std::collections::BTreeMap;

use itertools::Itertools;
use secrecy::ExposeSecret;

use super::file::SettingsFile;
use super::*;

struct Outcome {
    settings: Settings,
    warnings: Vec<String>,
}

fn sources(file: &str, environment: &[(&str, &str)], flags: &[(&'static str, &str)]) -> Sources {
    let environment = environment.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect();
    let flags = flags.iter().map(|(name, text)| (*name, text.to_string())).collect();
    Sources::merge(&[SettingsFile::parse(".env".as_ref(), file.as_bytes())], &environment, &flags)
}

fn read(file: &str, environment: &[(&str, &str)], flags: &[(&'static str, &str)]) -> Outcome {
    let mut warnings = Vec::new();
    let settings = Settings::read(&sources(file, environment, flags), |warning| warnings.push(warning.to_owned()));
    Outcome { settings: settings.unwrap(), warnings }
}

fn settings(file: &str) -> Settings {
    Settings::from_file(file).unwrap()
}

fn on_gvisor(file: &str) -> Settings {
    settings(&format!("RUNTIME_CLASS=gvisor\n{file}"))
}

fn refusal(file: &str) -> String {
    Settings::from_file(file).unwrap_err().to_string()
}

#[test]
fn overrides_repeats_and_unknown_keys_are_announced() {
    let file = "NAMESPACE=aa\nNAMESPACE=bb\nPOOL_SIZE=2\nPOOL_SIZE=\nDATABASE_URL=a b\nc2VjcmV0cw==";
    let outcome = read(file, &[("NAMESPACE", "cc")], &[]);
    assert_eq!(outcome.settings.hands.pool_size, 1);
    let expected = [
        ".env:2: NAMESPACE replaces its value from .env:1",
        ".env:4: POOL_SIZE replaces its value from .env:3",
        ".env: DATABASE_URL, line 6 are not settings of bh; ignored",
        "NAMESPACE in the environment overrides .env:2",
    ];
    assert_eq!(outcome.warnings, expected);
}

#[test]
fn every_problem_is_named_at_once_and_without_its_value() {
    let file = "NAMESPCE=hunter2\nPOOL_SIZE=hunter2\nAWS_PROFILE=hunter2 x\nHTTP_CREDENTIAL_A=hunter2\n\
                HTTP_DESTINATIONS='https://a.example credential=A'\nHANDS_MEMORY_LIMIT=1Mi";
    let sources = sources(file, &[("PLATFORM", "hunter2")], &[("AWS_REGION", "hunter2")]);
    let expected = [
        ".env:1: NAMESPCE is not a setting; did you mean NAMESPACE?",
        ".env:3: AWS_PROFILE: the value has a space: put it in quotes",
        "--aws-region: AWS_REGION must be an AWS region such as us-west-2",
        "the environment: PLATFORM must be one of: eks, kubernetes",
        ".env:2: POOL_SIZE must be a whole number from 1 to 1000",
        ".env:4: HTTP_CREDENTIAL_A must be a header such as 'Authorization: Bearer TOKEN', \
         with a secret of at least 8 characters",
    ];
    assert_eq!(Settings::read(&sources, |_| {}).unwrap_err().to_string(), expected.join("\n"));
}

/// This fails for a key that is in the catalog but is never read, and pins what each parser says.
#[test]
fn every_key_in_the_catalog_is_parsed() {
    let file = catalog::all().map(|key| format!("{}='\t?'", key.name)).join("\n");
    // Without the prefix, such a STORE would be another program's.
    let refusal = refusal(&file.replace("\nSTORE=", "\nBH_STORE="));
    assert_eq!(refusal.lines().count(), catalog::all().count());
    insta::assert_snapshot!(refusal);
}

#[test]
fn a_conflict_between_settings_hides_no_bad_value() {
    let conflicts = format!(
        "NAMESPACE={}\nHANDS_MEMORY_LIMIT=1Mi\nIMAGE_REPOSITORY=a:tag\nROLE_PATH=?\nMAX_SANDBOXES=?\nNODE_ARCH=?",
        "n".repeat(60)
    );
    assert_eq!(refusal(&conflicts).lines().count(), 3);
}

#[test]
fn debug_shows_no_secret() {
    let file = "PLATFORM=kubernetes\nANTHROPIC_API_KEY=hunter2-key\nHTTP_CREDENTIAL_A='Key: hunter2-header'\n\
                HTTP_DESTINATIONS='https://a.example credential=A'";
    let settings = settings(file);
    assert_eq!(settings.model.key.as_ref().unwrap().secret.expose_secret(), "hunter2-key");
    assert_eq!(settings.credentials["A"].expose_secret(), "Key: hunter2-header");
    assert!(!format!("{settings:?} {:?}", sources(file, &[], &[])).contains("hunter2"));
}

#[test]
fn only_the_credentials_that_a_destination_names_are_taken() {
    let file = "HTTP_CREDENTIAL_A='Key: from-the-file'\n\
                HTTP_DESTINATIONS='https://a.example credential=A, https://b.example credential=UNSET'";
    let environment = [("HTTP_CREDENTIAL_A", "Key: from-the-environment"), ("HTTP_CREDENTIAL_OTHER", "malformed")];
    let credentials = read(file, &environment, &[]).settings.credentials;
    assert_eq!(credentials.keys().collect_vec(), ["A"]);
    assert_eq!(credentials["A"].expose_secret(), "Key: from-the-environment");
}

#[test]
fn aws_names_follow_the_namespace() {
    let aws = settings("NAMESPACE=team").aws;
    assert_eq!((aws.repository.as_str(), aws.role.as_str()), ("team", "team-brain"));
    let too_long = format!("NAMESPACE={}", "n".repeat(60));
    assert!(refusal(&too_long).starts_with("POD_IDENTITY_ROLE_NAME defaults to nnn"));
    assert!(Settings::from_file(&format!("{too_long}\nPLATFORM=kubernetes")).is_ok());
}

#[test]
fn a_model_key_counts_only_outside_eks_and_only_alone() {
    let both = "ANTHROPIC_API_KEY=a\nBEDROCK_API_KEY=b";
    assert!(settings(both).model.key.is_none());
    assert_eq!(
        refusal(&format!("{both}\nPLATFORM=kubernetes")),
        "both ANTHROPIC_API_KEY (.env:1) and BEDROCK_API_KEY (.env:2) are set"
    );
    assert_eq!(settings("BEDROCK_API_KEY=b\nPLATFORM=kubernetes").model.key.unwrap().provider, Provider::Bedrock);
}

#[test]
fn the_memory_limit_holds_the_request_and_full_folders() {
    for (file, limit) in [
        ("", "2560Mi"),
        ("HANDS_STORAGE=20Gi", "2Gi"),
        ("HANDS_STORAGE=20Gi\nHANDS_MEMORY=2048Mi", "2Gi"),
        ("HANDS_MEMORY=8Gi", "8Gi"),
        ("HANDS_WORKSPACE_SIZE=4Gi", "8704Mi"),
        ("HANDS_WORKSPACE_SIZE=4Gi\nHANDS_STORAGE=20Gi", "5120Mi"),
        ("HANDS_WORKSPACE_SIZE=4Gi\nHANDS_STORAGE=20Gi\nHANDS_MEMORY=5Gi", "5Gi"),
    ] {
        assert_eq!(on_gvisor(file).limits.memory, limit, "{file}");
    }
    assert_eq!(refusal("HANDS_MEMORY_LIMIT=512Mi"), "HANDS_MEMORY_LIMIT is below HANDS_MEMORY");
}

#[test]
fn tmp_shrinks_until_full_folders_leave_room_under_the_memory_limit() {
    let shares = |file| on_gvisor(file).hands.memory;
    assert_eq!((shares("").tmp.as_str(), shares("").warning), ("1Gi", None));

    let tight = shares("HANDS_MEMORY_LIMIT=2Gi");
    assert_eq!(tight.tmp.as_str(), "512Mi");
    assert!(tight.warning.unwrap().ends_with("so /tmp holds 512Mi"));

    let hopeless = shares("HANDS_MEMORY_LIMIT=2Gi\nHANDS_WORKSPACE_SIZE=2Gi");
    assert_eq!(hopeless.tmp.as_str(), "16Mi");
    assert!(hopeless.warning.unwrap().ends_with("can still crash a sandbox for good"));
}

#[test]
fn a_nitro_sandbox_requests_all_that_the_model_is_told_it_has() {
    for (file, guest, workspace, tmp) in [
        ("", "1Gi", "512Mi", "256Mi"),
        ("HANDS_MEMORY=2Gi", "2Gi", "1Gi", "512Mi"),
        ("HANDS_MEMORY=8Gi", "8Gi", "1Gi", "1Gi"),
        ("HANDS_MEMORY_LIMIT=4Gi", "4Gi", "1Gi", "1Gi"),
        ("HANDS_WORKSPACE_SIZE=1Gi", "2048Mi", "1Gi", "512Mi"),
        ("HANDS_WORKSPACE_SIZE=4Gi", "5120Mi", "4Gi", "512Mi"),
        ("HANDS_STORAGE=20Gi", "1Gi", "20Gi", "512Mi"),
    ] {
        let Settings { hands, limits, .. } = settings(file);
        let memory = hands.memory;
        assert_eq!([memory.request.as_str(), memory.limit.as_str(), &limits.memory], [guest; 3], "{file}");
        assert_eq!([&limits.workspace, memory.tmp.as_str()], [workspace, tmp], "{file}");
        assert_eq!(memory.warning, None, "{file}");
    }
    assert!(settings("HANDS_MEMORY=128Mi").hands.memory.warning.is_some());
    assert_eq!(on_gvisor("HANDS_WORKSPACE_SIZE=4Gi").hands.memory.request.as_str(), "2Gi");
}

#[test]
fn a_cpu_limit_follows_a_larger_request_and_is_never_below_it() {
    let limit = |file| settings(file).hands.cpu.limit.unwrap().to_string();
    assert_eq!(["", "HANDS_CPU=3500m", "HANDS_CPU_LIMIT=0.25"].map(limit), ["2", "3500m", "0.25"]);
    assert_eq!(refusal("HANDS_CPU_LIMIT=100m"), "HANDS_CPU_LIMIT is below HANDS_CPU");
    assert_eq!(refusal("BRAIN_CPU=2\nBRAIN_CPU_LIMIT=1"), "BRAIN_CPU_LIMIT is below BRAIN_CPU");
    assert_eq!(refusal("BRAIN_MEMORY=5Gi"), "BRAIN_MEMORY_LIMIT is below BRAIN_MEMORY");
}

#[test]
fn a_lease_never_outlasts_the_sandbox() {
    assert_eq!(settings("MAX_SANDBOX_LIFETIME=1m").limits.lease_seconds, 60);
}

#[test]
fn a_published_image_beats_a_repository_which_beats_ecr() {
    let source = |file| settings(file).image.source;
    assert_eq!(source("BRAIN_IMAGE=a:1\nIMAGE_REPOSITORY=b"), ImageSource::Published("a:1".parse().unwrap()));
    assert_eq!(source("IMAGE_REPOSITORY=b"), ImageSource::Registry("b".parse().unwrap()));
    assert_eq!(source(""), ImageSource::Ecr);
    assert_eq!(source("PLATFORM=kubernetes"), ImageSource::Unset);
    assert_eq!(refusal("IMAGE_REPOSITORY=b:1"), "IMAGE_REPOSITORY has a tag, but bh chooses the tag");
}

#[test]
fn the_brains_log_level_is_unset_until_it_is_chosen() {
    assert_eq!(settings("").brain_log, None);
    for word in ["warn", "info", "debug"] {
        assert_eq!(settings(&format!("BRAIN_LOG={word}")).brain_log.map(LogLevel::as_str), Some(word));
    }
}

#[test]
fn a_written_file_reads_back_as_it_was_chosen() {
    let context = r#"my "team's" $context \ # 1"#;
    let file = env_file(&BTreeMap::from([(keys::KUBE_CONTEXT.info.name, context.to_owned())]));
    let outcome = read(&file, &[], &[]);
    assert_eq!(outcome.settings.context.as_deref(), Some(context));
    assert!(outcome.warnings.is_empty());
}
