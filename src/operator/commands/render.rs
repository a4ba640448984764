//! `bh render`: prints the manifests and the IAM documents without reading the install, or the Job of a schedule.

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::{Value, json};

use super::context::Context;
use crate::operator::install::desired::{self, Desired, EgressFacts, Manifest, Runner};
use crate::operator::install::observe::Observed;
use crate::operator::install::operator_policy::{self, OperatorPolicy};
use crate::operator::install::profiles::Profiles;
use crate::operator::reading::Reading;
use crate::operator::runs::{Jobs, give_input};
use crate::operator::settings::{ImageSource, ScheduleName, Settings};
use crate::operator::target::{Account, Target};
use crate::operator::ui::{Failure, Printer};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Manifests,
    RolePolicy,
    TrustPolicy,
    OperatorPolicy,
    Job,
}

#[derive(clap::Args)]
pub struct Render {
    /// Print only the Kubernetes objects (without secret values), the IAM policy or the trust policy of the brain's
    /// role, the IAM policy that you need to run bh, or a Job that runs a schedule once
    part: Option<Part>,
    /// Leave out of your IAM policy what other installs own or share, which is what bh prepare, bh installs and
    /// bh image push need
    #[arg(long)]
    own_install_only: bool,
    /// The schedule of the Job, which is read from the install
    #[arg(long, value_name = "NAME", required_if_eq("part", "job"))]
    schedule: Option<ScheduleName>,
}

#[derive(Serialize)]
struct Documents {
    manifests: Vec<Manifest>,
    /// `None` with `PLATFORM=kubernetes`.
    #[serde(flatten)]
    iam: Option<IamDocuments>,
}

#[derive(Serialize)]
struct IamDocuments {
    role_policy: Value,
    trust_policy: Value,
    operator_policy: OperatorPolicy,
}

impl Render {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let printer = &context.printer;
        let shows_operator_policy = matches!(self.part, None | Some(Part::OperatorPolicy));
        if self.own_install_only && !shows_operator_policy {
            let failure = Failure::usage("--own-install-only changes only the operator's policy");
            bail!(failure.hint("run `bh render operator-policy --own-install-only`"));
        }
        if self.schedule.is_some() && self.part != Some(Part::Job) {
            bail!(Failure::usage("--schedule is only for a Job").hint("bh render job --schedule NAME"));
        }
        let target = context.target().await?;
        if let Some(schedule) = self.schedule {
            return print_job(&target, schedule, printer).await;
        }
        if self.part.is_some_and(|part| part != Part::Manifests) {
            target.eks()?;
        }
        let mut documents = Documents::read(&target).await?;
        if shows_operator_policy && let Some(iam) = &mut documents.iam {
            if self.own_install_only {
                iam.operator_policy.keep_to_own_install(&target.settings);
            }
            warn_about(&iam.operator_policy, &target.settings, printer);
        }
        match (self.part, &documents.iam) {
            (Some(Part::RolePolicy), Some(iam)) => printer.json(&iam.role_policy),
            (Some(Part::TrustPolicy), Some(iam)) => printer.json(&iam.trust_policy),
            (Some(Part::OperatorPolicy), Some(iam)) => printer.json(&iam.operator_policy),
            (Some(Part::Manifests), _) if printer.is_json() => printer.json(&documents.manifests),
            (Some(Part::Manifests), _) => print_manifests(&documents.manifests, printer)?,
            (Some(Part::Job), _) => unreachable!("a Job has a schedule"),
            (Some(_), None) => unreachable!("an install on EKS has IAM documents"),
            (None, _) if printer.is_json() => printer.json(&documents),
            (None, _) => documents.print(printer)?,
        }
        Ok(())
    }
}

impl Documents {
    async fn read(target: &Target) -> Result<Self> {
        let settings = &target.settings;
        let mut desired = Desired::new(settings, &Observed::default());
        desired.policy = desired::policy_text(settings)?;
        desired.roles = desired::role_rules(settings)?;
        if !settings.egress.is_open() {
            // Without the cluster, the brain's network policies would be left out in silence.
            target.kube()?;
        }
        desired.egress = EgressFacts::read(target).await?;
        desired.runner = Runner::read(settings, target.cluster_id().unwrap_or_default(), &Observed::default())?;
        if let ImageSource::Published(image) = &settings.image.source {
            desired.image.pinned = Reading::Present(image.to_string());
        }
        let mut iam = None;
        if let Some(account) = &target.account {
            let profiles = Profiles::read(&account.aws, settings).await?;
            iam = Some(IamDocuments::new(settings, account, &profiles)?);
            desired.profiles = Some(profiles);
        }
        Ok(Self { manifests: desired.manifests().map(Manifest::without_secret_values).collect(), iam })
    }

    fn print(&self, printer: &Printer) -> Result<()> {
        print_manifests(&self.manifests, printer)?;
        if let Some(iam) = &self.iam {
            printer.data(format!("---\n# IAM: role policy\n{:#}", iam.role_policy));
            printer.data(format!("---\n# IAM: trust policy\n{:#}", iam.trust_policy));
            printer.data(format!("---\n# IAM: operator policy\n{:#}", json!(iam.operator_policy)));
        }
        Ok(())
    }
}

impl IamDocuments {
    fn new(settings: &Settings, account: &Account, profiles: &Profiles) -> Result<Self> {
        let cluster = account.cluster()?;
        let identity = account.identity.clone()?;
        Ok(Self {
            role_policy: desired::invoke_policy(profiles),
            trust_policy: desired::trust(&cluster.arn, &settings.namespace),
            operator_policy: OperatorPolicy::new(settings, &identity, cluster, profiles),
        })
    }
}

/// Only the install knows the digest of the image that the Job takes its `bh` from.
async fn print_job(target: &Target, schedule: ScheduleName, printer: &Printer) -> Result<()> {
    let mut job = Jobs::of(target)?.of_schedule(schedule).await?;
    give_input(&mut job, "");
    let yaml = serde_saphyr::to_string(&job)?;
    printer.result(&job, || yaml.trim_end().to_owned());
    Ok(())
}

fn warn_about(policy: &OperatorPolicy, settings: &Settings, printer: &Printer) {
    if settings.aws.boundary.is_none() {
        printer.warn(
            "the operator's policy amounts to admin of the AWS account: its holder can give the brain's role any \
             right, and then assume it; set PERMISSIONS_BOUNDARY to limit it",
        );
    }
    let (characters, limit) = (policy.characters(), operator_policy::MAX_CHARACTERS);
    if characters > limit {
        printer.warn(format!(
            "the operator's policy has {characters} characters, and a managed policy may have {limit}; \
             divide its statements between two"
        ));
    }
}

fn print_manifests(manifests: &[Manifest], printer: &Printer) -> Result<()> {
    for manifest in manifests {
        printer.data(format!("---\n{}", serde_saphyr::to_string(manifest)?.trim_end()));
    }
    Ok(())
}
