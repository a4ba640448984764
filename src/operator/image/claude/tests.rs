//! Tests of the download and its cache, against servers on loopback ports.

use std::collections::BTreeMap;
use std::fs;

use axum::Router;
use axum::http::Uri;
use axum::response::Redirect;

use super::fake::{Downloads, GENUINE, package};
use super::*;
use crate::operator::image::npmrc::NpmConfig;
use crate::operator::image::testing::serve_on_loopback;
use crate::operator::ui::{Exit, Failure, Format};

async fn fetch(source: &Source, cache: &Path) -> Result<Download> {
    package().fetch(source, cache, &Printer::new(Format::Json)).await
}

/// The source for a user whose `.npmrc` has this text.
fn configured(npmrc: &str) -> Source {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join(".npmrc"), npmrc).unwrap();
    let npm = NpmConfig::read(&BTreeMap::new(), Some(home.path())).unwrap();
    Source::unless_named(NpmRegistry::configured_in(&npm, SCOPE).unwrap())
}

fn with_token(registry: &str) -> Source {
    configured(&format!("registry={registry}\n{}/:_authToken=hunter2", registry.trim_start_matches("http:")))
}

#[tokio::test]
async fn a_tampered_download_is_refused_and_not_kept() {
    let cache = tempfile::tempdir().unwrap();
    let tampered = Downloads::serving("tampered").await;
    for source in [tampered.as_npm(), tampered.as_anthropic()] {
        let failure = Failure::of(&fetch(&source, cache.path()).await.unwrap_err());
        assert_eq!(failure.exit, Exit::Failed);
        assert!(failure.message.ends_with("does not have the pinned digest"), "{failure}");
        assert_eq!(fs::read_dir(&cache).unwrap().count(), 0);
    }
}

#[tokio::test]
async fn the_cache_serves_every_source_but_only_while_it_has_the_pinned_digest() {
    for [first, second] in [[Downloads::as_npm, Downloads::as_anthropic], [Downloads::as_anthropic, Downloads::as_npm]]
    {
        let cache = tempfile::tempdir().unwrap();
        let server = Downloads::serving(GENUINE).await;
        let download = fetch(&first(&server), cache.path()).await.unwrap();
        assert_eq!(fetch(&second(&server), cache.path()).await.unwrap(), download);
        assert_eq!(server.requests().len(), 1);

        let path = &download.path;
        fs::write(path, "tampered").unwrap();
        assert_eq!(fetch(&first(&server), cache.path()).await.unwrap(), download);
        assert_eq!(server.requests().len(), 2);
        assert_ne!(fs::read(path).unwrap(), b"tampered");
    }
}

#[test]
fn without_an_npm_registry_the_address_is_that_of_anthropics_install_script() {
    let url = configured("fund=false").remote(Package::for_arch(Arch::Arm64).platform).unwrap().url;
    assert_eq!(url.as_str(), format!("https://downloads.claude.ai/claude-code-releases/{VERSION}/linux-arm64/claude"));
}

#[tokio::test]
async fn a_token_goes_to_its_registry_and_not_to_where_that_redirects() {
    let server = Downloads::serving(GENUINE).await;
    let elsewhere = server.url.clone();
    let redirect = async move |uri: Uri| Redirect::temporary(&format!("{elsewhere}{uri}"));
    let redirecting = format!("http://{}", serve_on_loopback(Router::new().fallback(redirect)).await);
    for registry in [&server.url, &redirecting] {
        fetch(&with_token(registry), tempfile::tempdir().unwrap().path()).await.unwrap();
    }
    assert_eq!(server.requests(), ["Bearer hunter2", ""]);
}

#[tokio::test]
async fn a_failed_download_names_the_file_that_chose_the_registry_and_shows_no_secret() {
    let server = Downloads::serving(GENUINE).await;
    let source = configured(&format!("registry={}/hunter2/", server.url.replace("//", "//me:hunter2@")));
    let failure = Failure::of(&fetch(&source, tempfile::tempdir().unwrap().path()).await.unwrap_err());
    assert_eq!(server.requests(), ["Basic bWU6aHVudGVyMg=="]);
    assert!(failure.message.contains("404") && !failure.message.contains("hunter2"), "{failure}");
    assert!(failure.hint.unwrap().contains(".npmrc names"));
}
