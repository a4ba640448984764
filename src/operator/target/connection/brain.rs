//! Opens and closes a session's connection to the brain.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::jobs::{AuditReceiver, Jobs};
use super::lease::{FirstRenewal, Lease};
use super::reconnect::{CarriedLink, Silence};
use super::transport::PodExec;
use crate::operator::target::{brain_pod, caller};
use crate::operator::ui::Failure;
use crate::shared::agents::AgentUnavailable;
use crate::shared::config::BrainConfig;
use crate::shared::ids::SessionId;
use crate::shared::kube::Kube;
use crate::shared::link::greeting::{AgentAnswer, LinkOptions, RoleAnswer};
use crate::shared::text::causes;

/// The brain waits 10 s for a silent operator, so this leaves time for several signs of life.
const SIGN_OF_LIFE_INTERVAL: Duration = Duration::from_secs(2);

/// Opens a link to whichever brain the install has at that moment.
pub(super) type LinkOpener = Box<dyn Fn(LinkOptions) -> BoxFuture<'static, Result<DialledBrain>> + Send + Sync>;

pub(super) struct DialledBrain {
    pub carried: CarriedLink,
    pub config: BrainConfig,
}

/// A session's link to the brain. The session's claims are renewed for as long as this lives.
pub struct BrainConnection {
    pub jobs: Jobs,
    /// The sizes in it are those of the session's role.
    pub config: BrainConfig,
    pub lease: Lease,
    role: Option<RoleAnswer>,
    agent: Option<AgentAnswer>,
    shares_history: bool,
    options: LinkOptions,
    dial: LinkOpener,
    audit: Arc<dyn AuditReceiver>,
    _renewer: AbortOnDropHandle<()>,
    _signaller: AbortOnDropHandle<()>,
}

/// The brain sends each audit line over every link of a session, and one copy is enough.
pub struct NoAudit;

impl AuditReceiver for NoAudit {
    fn append(&self, _: &SessionId, _: &str) -> Result<()> {
        Ok(())
    }
}

impl BrainConnection {
    pub async fn open(
        kube: &Kube,
        namespace: &str,
        options: LinkOptions,
        audit: Arc<dyn AuditReceiver>,
    ) -> Result<Self> {
        let cluster = kube.clone();
        let namespace = namespace.to_owned();
        let dial = Box::new(move |options| dial_pod(cluster.clone(), namespace.clone(), options).boxed());
        Self::open_with(dial, kube, options, audit).await
    }

    pub(super) async fn open_with(
        dial: LinkOpener,
        kube: &Kube,
        options: LinkOptions,
        audit: Arc<dyn AuditReceiver>,
    ) -> Result<Self> {
        let DialledBrain { carried, config } = dial(options.clone()).await?;
        let lease = Lease::new(kube, &config, options.session.clone(), carried.clock_skew);
        let first_renewal = if options.keep { FirstRenewal::AtOnce } else { FirstRenewal::WhenDue };
        let _renewer = AbortOnDropHandle::new(tokio::spawn(lease.clone().keep_renewing(first_renewal)));
        let _signaller = start_signs_of_life(carried.silence(), lease.clone());
        let role = carried.role.clone();
        let agent = carried.agent.clone();
        let shares_history = carried.shares_history;
        let jobs = Jobs::new(carried, options.session.clone(), audit.clone());
        Ok(Self { jobs, config, lease, role, agent, shares_history, options, dial, audit, _renewer, _signaller })
    }

    /// Whether the session's claims outlast this link.
    pub fn keeps_claims(&self) -> bool {
        self.options.keep
    }

    /// Fails unless the session's role can start new work.
    pub fn require_role(&self) -> Result<()> {
        if let Some(RoleAnswer::Unavailable(reason)) = &self.role {
            bail!(Failure::usage(reason).hint("declare the role in bh.toml, and run `bh setup`"));
        }
        if self.options.role.is_default() { Ok(()) } else { self.require_support_for("--role") }
    }

    /// Fails unless the session's agent can have a turn. An older brain would give it to the built-in agent instead.
    pub fn require_agent(&self, needs_cost: bool) -> Result<()> {
        let Some(agent) = self.options.agent else { return Ok(()) };
        match &self.agent {
            None => bail!(too_old_for("--agent")),
            Some(AgentAnswer::Unavailable(reason)) => {
                let hint = match reason {
                    AgentUnavailable::Unknown { .. } => {
                        "declare the agent in the install's bh.toml, and run `bh setup`"
                    }
                    AgentUnavailable::OtherRole { .. } => "name one of those with --role",
                    AgentUnavailable::NoRules(_) => "bh status",
                };
                bail!(Failure::usage(reason).hint(hint))
            }
            Some(AgentAnswer::InForce { knows_cost: false, .. }) if needs_cost => {
                let failure = Failure::usage(format!("--max-budget-usd needs the prices of the agent {agent}"));
                bail!(failure.hint("use --max-tokens, or give it input_price and output_price and run `bh setup`"))
            }
            Some(AgentAnswer::InForce { .. }) => Ok(()),
        }
    }

    /// Whether the session's agent begins each turn knowing nothing of the earlier ones.
    pub fn agent_forgets(&self) -> bool {
        matches!(self.agent, Some(AgentAnswer::InForce { keeps_conversation: false, .. }))
    }

    pub fn require_shared_history(&self) -> Result<()> {
        if self.shares_history { Ok(()) } else { Err(too_old_for("--history").into()) }
    }

    /// A brain from before roles would ignore `flag`, and give the work more than the operator meant it to have.
    pub fn require_support_for(&self, flag: &str) -> Result<()> {
        if self.role.is_none() {
            bail!(too_old_for(flag));
        }
        Ok(())
    }

    /// Replaces a link that is lost with one to the brain that the install has now.
    pub async fn reconnect(&mut self) -> Result<()> {
        let DialledBrain { carried, config } = (self.dial)(self.options.clone()).await?;
        self._signaller = start_signs_of_life(carried.silence(), self.lease.clone());
        self.role = carried.role.clone();
        self.agent = carried.agent.clone();
        self.jobs = Jobs::new(carried, self.options.session.clone(), self.audit.clone());
        self.config = config;
        Ok(())
    }

    /// Opens another link of this session, for jobs that run beside a turn. Its end releases nothing.
    pub async fn open_second_link(&self) -> Result<Jobs> {
        let options = LinkOptions { keep: true, holds_work: false, ..self.options.clone() };
        let dialled = (self.dial)(options).await?;
        Ok(Jobs::new(dialled.carried, self.options.session.clone(), Arc::new(NoAudit)))
    }

    /// Stops the work, and returns the names of the claims once they are seen to be gone.
    pub async fn close(&self) -> Result<Vec<String>> {
        match self.jobs.close(false).await {
            Ok(released) => return Ok(released),
            Err(error) => tracing::warn!(error = causes(error.as_ref()), "link: the brain did not release the claims"),
        }
        let unreleased = Failure::undetermined("the session's claims may remain until they expire").hint("bh status");
        self.lease.release().await.context(unreleased)
    }
}

fn too_old_for(flag: &str) -> Failure {
    Failure::failed(format!("the brain's bh is too old for {flag}")).hint("bh setup")
}

async fn dial_pod(kube: Kube, namespace: String, options: LinkOptions) -> Result<DialledBrain> {
    let (pod, caller) = tokio::join!(brain_pod::find_for_new_work(&kube, &namespace), caller::name(&kube));
    let pod = pod?;
    let config = brain_pod::config(&pod);
    // A brain of another protocol may have another configuration too, and the protocol is the better explanation.
    let carried = CarriedLink::open(PodExec { kube, pod }, LinkOptions { caller, ..options }).await?;
    let mut config = config?;
    if let Some(RoleAnswer::InForce(sizes)) = &carried.role {
        config.limits.set_sizes(sizes.clone());
    }
    Ok(DialledBrain { carried, config })
}

/// A link also passes through the kubelet. When only that is down, the brain must not take the operator for gone.
fn start_signs_of_life(silence: Silence, lease: Lease) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            sleep(SIGN_OF_LIFE_INTERVAL).await;
            let Some(silent_for) = silence.so_far() else { return };
            if silent_for > SIGN_OF_LIFE_INTERVAL
                && let Err(error) = lease.leave_sign_of_life().await
            {
                tracing::info!(error = causes(&error), "link: cannot leave a sign of life");
            }
        }
    }))
}
