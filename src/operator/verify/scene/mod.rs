//! What checks share: readings and fixtures, each made once, and only if a selected check asks for it.

mod network;
mod sandboxes;

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
pub use network::{Egress, Route};
pub use sandboxes::Claimed;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::check::Evidence;
use super::mcp::Mcp;
use crate::operator::aws::{Association, Role};
use crate::operator::settings::Settings;
use crate::operator::target::Target;
use crate::operator::target::connection::BrainConnection;
use crate::operator::ui::Failure;
use crate::operator::ui::Printer;
use crate::operator::untyped::pods;
use crate::operator::untyped::probe::{Dialled, ProbePods};
use crate::shared::kube::{Kube, Select};
use crate::shared::link::greeting::LinkOptions;
use crate::shared::names;
use crate::shared::random::random_hex;
use crate::shared::untyped::claims::release_session;
use crate::shared::untyped::{Object, kinds};
use futures::AsyncReadExt;

const IN_POD_LIMIT: Duration = Duration::from_secs(60);

pub struct Memo<T>(OnceCell<Result<T, String>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(OnceCell::new())
    }
}

impl<T> Memo<T> {
    async fn get(&self, make: impl Future<Output = Result<T>>) -> Result<&T> {
        let make = Box::pin(make);
        let made = self.0.get_or_init(|| async { make.await.map_err(|error| Failure::of(&error).message) }).await;
        made.as_ref().map_err(|why| anyhow!("{why}"))
    }

    fn made(&self) -> Option<&T> {
        self.0.get()?.as_ref().ok()
    }
}

#[derive(Default)]
struct Memos {
    brain: Memo<Value>,
    facts: Memo<Value>,
    pods: Memo<Vec<Value>>,
    template: Memo<Value>,
    token: Memo<String>,
    association: Memo<Option<Association>>,
    role: Memo<Role>,
    sessions: [Memo<(String, Mcp)>; 3],
    pool: Memo<Vec<Value>>,
    kernels: Memo<Vec<(Value, Result<Value, String>)>>,
    claimed: Memo<Result<Claimed, String>>,
    refill: Memo<Option<Value>>,
    deleted: Memo<sandboxes::Deleted>,
    successor: Memo<Claimed>,
    secrets: Memo<Value>,
    tokens: Memo<Value>,
    control: Memo<Value>,
    egress: Memo<Vec<Egress>>,
    other_nodes: Memo<Vec<(String, Dialled)>>,
    from_brain: Memo<Vec<Dialled>>,
}

pub struct Scene<'a> {
    pub target: &'a Target,
    pub settings: &'a Settings,
    pub kube: &'a Kube,
    pub namespace: &'a str,
    pub printer: &'a Printer,
    pub probes: ProbePods<'a>,
    memos: Memos,
    /// The sessions and claims of this run, to remove at the end.
    sessions: RefCell<Vec<String>>,
    claims: RefCell<Vec<Claimed>>,
}

impl<'a> Scene<'a> {
    pub fn new(target: &'a Target, printer: &'a Printer) -> Result<Self> {
        let (kube, settings) = (target.kube()?, &target.settings);
        let probes = ProbePods::new(kube, settings);
        Ok(Self {
            target,
            settings,
            kube,
            namespace: target.namespace(),
            printer,
            probes,
            memos: Memos::default(),
            sessions: RefCell::default(),
            claims: RefCell::default(),
        })
    }

    pub async fn brain(&self) -> Result<&Value> {
        self.memos.brain.get(self.kube.brain_pod(self.namespace)).await
    }

    pub async fn in_brain(&self, command: &[&str]) -> Result<String> {
        self.kube.output(self.brain().await?, names::BRAIN, command, IN_POD_LIMIT).await
    }

    pub async fn ask_brain(&self, arguments: &[&str]) -> Result<Value> {
        serde_json::from_str(&self.in_brain(&[&["bh", "pod"], arguments].concat()).await?)
            .context("the brain's bh gave no answer")
    }

    pub async fn brain_log(&self) -> Result<String> {
        let (mut log, mut text) =
            (Box::pin(self.kube.log(self.brain().await?, names::BRAIN, false).await?), Vec::new());
        tokio::time::timeout(self.settings.request_timeout, log.read_to_end(&mut text))
            .await
            .context("the brain's log does not end")??;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    pub async fn facts(&self) -> Result<&Value> {
        self.memos
            .facts
            .get(async { crate::operator::target::connection::facts(self.kube, self.brain().await?).await })
            .await
    }

    /// Every pod in the namespace that can still run.
    pub async fn pods(&self) -> Result<&Vec<Value>> {
        let read = async {
            let mut found = self.kube.list(kinds::POD, self.namespace, Select::All).await?;
            found.retain(|pod| !pod.is_terminating() && !matches!(pod.text("/status/phase"), "Failed" | "Succeeded"));
            Ok(found)
        };
        self.memos.pods.get(read).await
    }

    /// Warm and claimed alike. A pod that lost the controller's label, and so its network policy, is still known by its own.
    pub async fn hands_pods(&self) -> Result<Vec<&Value>> {
        let is_hands = |pod: &&Value| {
            pod.is_selected_by(names::HANDS_SELECTOR)
                || pod.label("app") == Some(names::HANDS)
                || pod
                    .items("/metadata/ownerReferences")
                    .iter()
                    .any(|owner| owner["kind"] == "Sandbox" && owner.text("/name").starts_with(names::POOL))
        };
        let found: Vec<&Value> = self.pods().await?.iter().filter(is_hands).collect();
        anyhow::ensure!(!found.is_empty(), "there is no hands pod to look at");
        Ok(found)
    }

    pub async fn template(&self) -> Result<&Value> {
        let read = async {
            let template = self.kube.get(kinds::TEMPLATE, self.namespace, names::HANDS).await?;
            template.context("the SandboxTemplate hands does not exist")
        };
        self.memos.template.get(read).await
    }

    /// The spec of every hands pod, and of the template that makes the next, each with a name for evidence.
    pub async fn hands_specs(&self) -> Result<Vec<(String, Value)>> {
        let (found, template) = tokio::try_join!(self.hands_pods(), self.template())?;
        let found = found.into_iter().map(|pod| (format!("pod {}", pod.name()), pod["spec"].clone()));
        Ok(found.chain([("the template".into(), template["spec"]["podTemplate"]["spec"].clone())]).collect())
    }

    pub async fn token(&self) -> Result<&String> {
        let read = async {
            let secret = self.kube.get(kinds::SECRET, self.namespace, names::TOKEN_SECRET).await?;
            secret
                .and_then(|secret| pods::secret_text(&secret, "token"))
                .context("the Secret hands-token holds no token")
        };
        self.memos.token.get(read).await
    }

    /// The association of the ServiceAccount that the brain really runs as.
    pub async fn association(&self) -> Result<Option<&Association>> {
        let read = async {
            let (account, runs_as) = (self.target.eks()?, self.brain().await?.text("/spec/serviceAccountName"));
            Ok(account.aws.associations(&account.cluster_name, Some(self.namespace), Some(runs_as)).await?.pop())
        };
        Ok(self.memos.association.get(read).await?.as_ref())
    }

    /// The role that the brain really gets, whatever the settings call it.
    pub async fn role(&self) -> Result<&Role> {
        let read = async {
            let arn = &self
                .association()
                .await?
                .context("the brain has no Pod Identity association, so no role to read")?
                .role_arn;
            let role = self.target.eks()?.aws.role(arn.rsplit('/').next().unwrap_or_default()).await?;
            role.filter(|role| role.arn == *arn).with_context(|| format!("the role {arn} does not exist"))
        };
        self.memos.role.get(read).await
    }

    fn new_session(&self) -> String {
        let id = format!("verify-{}", random_hex::<8>());
        self.sessions.borrow_mut().push(id.clone());
        id
    }

    /// A session's id and its client. The operator's policy may deny what a check needs to do, so most skip it.
    async fn new_mcp(&self, policed: bool) -> Result<(String, Mcp)> {
        let (server, session) = (&self.facts().await?["mcp"]["mcpServers"][names::HANDS], self.new_session());
        let program = server["command"].as_str().context("the brain's Claude Code has no hands server configured")?;
        let mut command = [vec![program], server.texts("/args"), vec!["--session", &session]].concat();
        command.extend((!policed).then_some("--unpoliced"));
        let client =
            Mcp::start(self.kube, self.brain().await?, &command, self.settings.wait_timeout + IN_POD_LIMIT).await?;
        Ok((session, client))
    }

    /// The session that holds the probed sandbox.
    pub async fn session(&self) -> Result<&Mcp> {
        Ok(&self.memos.sessions[0].get(self.new_mcp(false)).await?.1)
    }

    pub async fn other_session(&self) -> Result<&Mcp> {
        Ok(&self.memos.sessions[1].get(self.new_mcp(false)).await?.1)
    }

    pub async fn policed_session(&self) -> Result<&(String, Mcp)> {
        self.memos.sessions[2].get(self.new_mcp(true)).await
    }

    /// What the hands print can reach evidence, so the token is taken out of all of it.
    pub async fn scrub(&self, evidence: &mut Evidence) {
        if let Ok(token) = self.token().await {
            let bare = token.trim_end_matches('=');
            evidence.0.iter_mut().for_each(|seen| seen.text = seen.text.replace(bare, "[the token]"));
        }
    }

    pub async fn new_remote(&self) -> Result<BrainConnection> {
        BrainConnection::open(
            self.kube,
            self.namespace,
            LinkOptions::temporary(self.new_session().parse()?),
            std::sync::Arc::new(crate::operator::session::LocalAuditLogs),
        )
        .await
    }

    /// Removes this run's pods, namespaces and claims, and sees them go.
    pub async fn tidy(&self) -> Result<()> {
        let claims = async {
            futures::future::join_all(
                self.memos.sessions.iter().filter_map(Memo::made).map(|(_, client)| client.close()),
            )
            .await;
            let (sessions, claimed) = (self.sessions.take(), self.claims.take());
            futures::future::try_join_all(
                sessions.iter().map(|session| release_session(self.kube, self.namespace, session)),
            )
            .await?;
            let remove = async |claimed: &Claimed| {
                self.kube.delete_and_confirm(kinds::CLAIM, &claimed.claim, IN_POD_LIMIT).await?;
                self.kube.wait_gone(kinds::POD, &claimed.pod, IN_POD_LIMIT).await
            };
            futures::future::try_join_all(claimed.iter().map(remove)).await
        };
        let (claims, probes) = tokio::join!(claims, self.probes.remove());
        claims.and(probes)
    }
}
