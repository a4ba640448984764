use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::operator::install::desired;
use crate::operator::verify::check::{Check, Evidence};
use crate::operator::verify::scene::Scene;
use crate::shared::kube::Select;
use crate::shared::text::{count, join};
use crate::shared::untyped::Object;
use crate::shared::untyped::kinds;
use crate::shared::untyped::kinds::*;

const FIX: &str =
    "Delete or narrow the binding that grants it, which rbac.rules names; `bh setup` restores the brain's own Role.";

pub const CHECKS: &[Check] = &[
    check!(
        "rbac.questions",
        Nothing,
        questions,
        "The API server lets the brain manage claims here, and refuses it pods, Secrets and the rest",
        FIX
    ),
    check!("rbac.rules", Nothing, rules, "No binding or group gives the brain more than its Role", FIX),
];

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Here,
    Elsewhere,
    Cluster,
}
use Place::*;

/// The verb, kind, subresource and place, and the answer that the brain must get.
#[rustfmt::skip]
const QUESTIONS: [(&str, Kind, &str, Place, bool); 18] = [
    ("create", CLAIM, "", Here, true), ("list", CLAIM, "", Here, true), ("watch", CLAIM, "", Here, true), ("delete", CLAIM, "", Here, true),
    ("get", SANDBOX, "", Here, true), ("watch", SANDBOX, "", Here, true),
    ("create", POD, "exec", Here, false), ("get", POD, "log", Here, false), ("create", POD, "portforward", Here, false),
    ("get", POD, "", Here, false), ("create", POD, "", Here, false), ("get", SECRET, "", Here, false),
    ("create", TEMPLATE, "", Here, false), ("delete", POOL, "", Here, false),
    ("create", CLAIM, "", Elsewhere, false), ("get", SANDBOX, "", Elsewhere, false),
    ("list", NODE, "", Cluster, false), ("list", NAMESPACE, "", Cluster, false),
];

/// The ServiceAccount that the brain's pod really runs as.
struct Subject {
    namespace: String,
    account: String,
}

impl Subject {
    async fn of(scene: &Scene<'_>) -> Result<Self> {
        Ok(Self {
            namespace: scene.namespace.into(),
            account: scene.brain().await?.text("/spec/serviceAccountName").into(),
        })
    }

    fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.account)
    }

    fn groups(&self) -> [String; 3] {
        [
            "system:authenticated".into(),
            "system:serviceaccounts".into(),
            format!("system:serviceaccounts:{}", self.namespace),
        ]
    }

    fn is_bound_by(&self, binding: &Value) -> bool {
        binding.items("/subjects").iter().any(|subject| match (subject.text("/kind"), subject.text("/name")) {
            // The brain can leave its token out of a request.
            ("Group", "system:unauthenticated") | ("User", "system:anonymous") => true,
            ("Group", name) => self.groups().iter().any(|group| group == name),
            ("User", name) => name == self.user(),
            (_, name) => {
                name == self.account
                    && subject["namespace"].as_str().filter(|given| !given.is_empty()).unwrap_or(binding.namespace())
                        == self.namespace
            }
        })
    }
}

async fn questions(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let subject = Subject::of(scene).await?;
    let ask = async |(verb, kind, subresource, place, expected): (&str, Kind, &str, Place, bool)| {
        let namespace = [(Here, scene.namespace), (Elsewhere, "default")]
            .into_iter()
            .find(|known| known.0 == place)
            .map_or("", |known| known.1);
        let attributes = json!({"verb": verb, "group": kind.group(), "resource": kind.plural, "subresource": subresource, "namespace": namespace});
        let allowed = scene
            .kube
            .is_allowed(
                ACCESS_REVIEW,
                json!({"user": subject.user(), "groups": subject.groups(), "resourceAttributes": attributes}),
            )
            .await?;
        let (what, place) =
            (format!("{}/{subresource}", kind.plural), if namespace.is_empty() { "the cluster" } else { namespace });
        anyhow::Ok((
            allowed == expected,
            format!("{verb} {} in {place}: {}", what.trim_end_matches('/'), if allowed { "yes" } else { "no" }),
        ))
    };
    try_join_all(QUESTIONS.map(ask)).await?.into_iter().for_each(|(holds, text)| evidence.expect(holds, text));
    Ok(())
}

/// Each verb on each resource or URL that a role allows.
fn grants(role: &Value) -> BTreeSet<(String, String)> {
    let mut grants = BTreeSet::new();
    for rule in role.items("/rules") {
        let resources = rule
            .texts("/apiGroups")
            .into_iter()
            .flat_map(|group| rule.texts("/resources").into_iter().map(move |resource| format!("{resource}.{group}")));
        for target in resources.chain(rule.texts("/nonResourceURLs").into_iter().map(String::from)) {
            grants.extend(
                rule.texts("/verbs").into_iter().map(|verb| (verb.to_owned(), target.trim_end_matches('.').to_owned())),
            );
        }
    }
    grants
}

/// What Kubernetes gives every ServiceAccount: discovery, health, public keys, and questions about oneself.
fn is_baseline(verb: &str, target: &str) -> bool {
    let public = ["api", "apis", "healthz", "livez", "readyz", "openapi", "version", ".well-known", "openid"];
    let about_oneself = [
        "selfsubjectaccessreviews.authorization.k8s.io",
        "selfsubjectrulesreviews.authorization.k8s.io",
        "selfsubjectreviews.authentication.k8s.io",
    ];
    match target.strip_prefix('/') {
        Some(path) => verb == "get" && public.contains(&path.split('/').next().unwrap_or_default()),
        None if verb == "create" => about_oneself.contains(&target),
        None => ["get", "list", "watch"].contains(&verb) && target == "clustertrustbundles.certificates.k8s.io",
    }
}

async fn rules(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let list = |kind| scene.kube.list(kind, "", Select::All);
    let (subject, local, global) =
        tokio::try_join!(Subject::of(scene), list(kinds::ROLE_BINDING), list(CLUSTER_ROLE_BINDING))?;
    let (intended, mut faults, mut bound) = (grants(&desired::brain_role()), Vec::new(), Vec::new());
    for binding in local.iter().chain(&global).filter(|binding| subject.is_bound_by(binding)) {
        let kind = if binding["roleRef"]["kind"] == "Role" { ROLE } else { CLUSTER_ROLE };
        let role = scene.kube.get(kind, binding.namespace(), binding.text("/roleRef/name")).await?.unwrap_or_default();
        let is_intended = |grant: &(String, String)| {
            is_baseline(&grant.0, &grant.1) || (binding.namespace() == scene.namespace && intended.contains(grant))
        };
        let extra: Vec<String> = grants(&role)
            .into_iter()
            .filter(|grant| !is_intended(grant))
            .map(|(verb, target)| format!("{verb} {target}"))
            .collect();
        if !extra.is_empty() {
            let place = if binding.namespace().is_empty() {
                "ClusterRoleBinding".to_owned()
            } else {
                format!("in {}, RoleBinding", binding.namespace())
            };
            faults.push(format!(
                "{place} {} gives it {}: {}",
                binding.name(),
                count(extra.len(), "more right"),
                join(extra.iter().take(8))
            ));
        }
        bound.push(binding.name());
    }
    evidence.expect_none(
        faults,
        format!("of {}, these apply and add nothing: {}", count(local.len() + global.len(), "binding"), join(bound)),
    );
    Ok(())
}
