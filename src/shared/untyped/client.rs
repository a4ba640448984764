use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use http::{Method, Request, header};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use super::{Kind, Object};
use crate::operator::ui::Failure;
use crate::shared::text::{causes, shorten};

use crate::shared::kube::{FIELD_MANAGER, Kube, Select};
const JSON: &str = "application/json";
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// An answer of the API server other than success.
#[derive(Debug)]
pub struct ApiError {
    pub code: u16,
    pub reason: String,
    pub message: String,
}

impl ApiError {
    pub fn has_code(error: &anyhow::Error, code: u16) -> bool {
        error.downcast_ref::<Self>().is_some_and(|error| error.code == code)
    }

    /// A 404 from a proxy says nothing about the object. The API server gives a reason, or its own text for an unserved kind.
    fn means_absent(error: &anyhow::Error, kind: Kind) -> bool {
        error.downcast_ref::<Self>().is_some_and(|error| {
            error.code == 404
                && (error.reason == "NotFound" || (kind.is_custom() && error.message == "404 page not found"))
        })
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (HTTP {})", self.message, self.code)
    }
}

impl std::error::Error for ApiError {}

impl Select<'_> {
    pub(super) fn query(self, more: &[(&str, &str)]) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        match self {
            Self::All => &mut query,
            // A later page is bound to the first one's version, and may not name another.
            Self::AllSince(_) if more.iter().any(|(key, value)| *key == "continue" && !value.is_empty()) => &mut query,
            Self::AllSince(version) => {
                query.append_pair("resourceVersion", version).append_pair("resourceVersionMatch", "NotOlderThan")
            }
            Self::Labels(labels) => query.append_pair("labelSelector", labels),
            Self::Name(name) => query.append_pair("fieldSelector", &format!("metadata.name={name}")),
        };
        query.extend_pairs(more.iter().filter(|(_, value)| !value.is_empty())).finish()
    }
}

impl Kube {
    async fn send_once(&self, method: &Method, path: &str, media: &str, body: &[u8]) -> Result<Value> {
        let media_header = if method == Method::GET { header::ACCEPT } else { header::CONTENT_TYPE };
        let request =
            Request::builder().method(method).uri(path).header(media_header, media).body(body.to_vec().into())?;
        let response = self.client.send(request).await?;
        let status = response.status();
        let bytes = response.into_body().collect_bytes().await?;
        if status.is_success() {
            return serde_json::from_slice(&bytes).context("the answer is not JSON");
        }
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let message = answer["message"]
            .as_str()
            .map_or_else(|| shorten(String::from_utf8_lossy(&bytes).trim(), 200), str::to_owned);
        bail!(ApiError { code: status.as_u16(), reason: answer.text("/reason").to_owned(), message })
    }

    async fn send(&self, method: Method, path: &str, media: &str, body: Option<&Value>) -> Result<Value> {
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let deadline = Instant::now() + self.timeout;
        let (mut pause, mut failures) = (Duration::from_millis(100), 0);
        loop {
            let error = match timeout_at(deadline, self.send_once(&method, path, media, &body)).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => error,
                Err(_) => bail!("no answer within {} s", self.timeout.as_secs()),
            };
            let again = match error.downcast_ref::<ApiError>().map(|error| error.code) {
                Some(429) => true,
                None | Some(500..) => self.retries_until_deadline || (method == Method::GET && failures < 3),
                // An API server that has just started refuses until it has loaded RBAC.
                Some(401 | 403) => self.retries_until_deadline && failures > 0,
                Some(_) => false,
            };
            if !again || Instant::now() + pause >= deadline {
                return Err(error);
            }
            sleep(pause).await;
            (pause, failures) = ((pause * 2).min(Duration::from_secs(1)), failures + 1);
        }
    }

    async fn read(&self, kind: Kind, path: &str, media: &str, what: String) -> Result<Option<Value>> {
        match self.send(Method::GET, path, media, None).await {
            Ok(answer) => Ok(Some(answer)),
            Err(error) if ApiError::means_absent(&error, kind) => Ok(None),
            Err(error) => Err(anyhow!(Failure::undetermined(format!("cannot {what}: {}", causes(error.as_ref()))))),
        }
    }

    pub async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Value>> {
        self.read(kind, &format!("{}/{name}", kind.path(namespace)), JSON, format!("read {} {name}", kind.name)).await
    }

    /// Every page, and the version to watch from.
    pub(super) async fn pages(
        &self,
        kind: Kind,
        namespace: &str,
        select: Select<'_>,
        media: Option<&str>,
    ) -> Result<(Vec<Value>, String)> {
        let (mut items, mut next) = (Vec::new(), String::new());
        loop {
            let path = format!("{}?{}", kind.path(namespace), select.query(&[("limit", "500"), ("continue", &next)]));
            let mut page = match self.read(kind, &path, media.unwrap_or(JSON), format!("list {}", kind.plural)).await? {
                Some(page) => page,
                None if kind.is_custom() => return Ok((items, String::new())),
                None => {
                    bail!(Failure::undetermined(format!("cannot list {}: the server does not know them", kind.plural)))
                }
            };
            if let Value::Array(found) = page["items"].take() {
                items.extend(found);
            }
            next = page.text("/metadata/continue").to_owned();
            if next.is_empty() {
                return Ok((items, page.text("/metadata/resourceVersion").to_owned()));
            }
        }
    }

    /// A kind whose CRD is not installed has no objects.
    pub async fn list(&self, kind: Kind, namespace: &str, select: Select<'_>) -> Result<Vec<Value>> {
        Ok(self.pages(kind, namespace, select, None).await?.0)
    }

    pub async fn list_metadata(&self, kind: Kind, namespace: &str, select: Select<'_>) -> Result<Vec<Value>> {
        Ok(self.pages(kind, namespace, select, Some(METADATA_ONLY)).await?.0)
    }

    pub async fn create(&self, kind: Kind, object: &Value) -> Result<Value> {
        let path = format!("{}?fieldManager={FIELD_MANAGER}", kind.path(object.namespace()));
        self.send(Method::POST, &path, JSON, Some(object))
            .await
            .with_context(|| format!("create {} {}", kind.name, object.name()))
    }

    /// Server-side apply. It takes fields from other managers, so the caller checks ownership first.
    pub async fn apply(&self, kind: Kind, object: &Value) -> Result<Value> {
        let path = format!("{}?fieldManager={FIELD_MANAGER}&force=true&fieldValidation=Strict", path_of(kind, object));
        let applied = self.send(Method::PATCH, &path, "application/apply-patch+yaml", Some(object)).await;
        applied.with_context(|| format!("apply {} {}", kind.name, object.name()))
    }

    /// A merge patch that reaches only this very object, and not a later one of its name.
    pub async fn merge(&self, kind: Kind, object: &Value, mut patch: Value) -> Result<Value> {
        patch["metadata"]["uid"] = object.uid().into();
        let path = format!("{}?fieldManager={FIELD_MANAGER}", path_of(kind, object));
        let patched = self.send(Method::PATCH, &path, "application/merge-patch+json", Some(&patch)).await;
        patched.with_context(|| format!("update {} {}", kind.name, object.name()))
    }

    /// Asks for the deletion of this very object. Only `wait_gone` says that it happened.
    pub async fn delete(&self, kind: Kind, object: &Value) -> Result<()> {
        self.delete_if(kind, object, json!({"uid": object["metadata"]["uid"]})).await
    }

    /// Does nothing if the object has changed since it was read: a warm sandbox may have been claimed.
    pub async fn delete_unchanged(&self, kind: Kind, object: &Value) -> Result<()> {
        self.delete_if(
            kind,
            object,
            json!({"uid": object.uid(), "resourceVersion": object.text("/metadata/resourceVersion")}),
        )
        .await
    }

    async fn delete_if(&self, kind: Kind, object: &Value, preconditions: Value) -> Result<()> {
        let options = json!({"propagationPolicy": "Background", "preconditions": preconditions});
        match self.send(Method::DELETE, &path_of(kind, object), JSON, Some(&options)).await {
            Err(error) if !ApiError::means_absent(&error, kind) && !ApiError::has_code(&error, 409) => {
                Err(error.context(format!("delete {} {}", kind.name, object.name())))
            }
            _ => Ok(()),
        }
    }

    /// Asks an access review, which stores nothing.
    pub async fn is_allowed(&self, kind: Kind, spec: Value) -> Result<bool> {
        let review = json!({"apiVersion": kind.api_version, "kind": kind.name, "spec": spec});
        let unknown = |cause: String| Failure::undetermined(format!("cannot ask a {}: {cause}", kind.name));
        let answer = self.send(Method::POST, &kind.path(""), JSON, Some(&review)).await;
        let answer = answer.map_err(|error| unknown(causes(error.as_ref())))?;
        Ok(answer["status"]["allowed"].as_bool().ok_or_else(|| unknown("the answer has no verdict".into()))?)
    }
}

fn path_of(kind: Kind, object: &Value) -> String {
    format!("{}/{}", kind.path(object.namespace()), object.name())
}
