//! Checks what the brain may do in Kubernetes, by asking the API server.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::{Namespace, Node, Pod, Secret};
use kube::api::ApiResource;

use super::insiders::insiders;
use super::rbac_bindings::{AccountIdentity, rules};
use crate::operator::verify::check::{Check, Needs, Subject};
use crate::operator::verify::evidence::Evidence;
use crate::operator::verify::fixtures::Fixtures;
use crate::shared::kube::{Kube, Object, Sandbox, SandboxClaim, SandboxTemplate, SandboxWarmPool, Select};

const FIX: &str =
    "Delete or narrow the binding that grants it, which rbac.rules names; `bh setup` restores the brain's own Role.";
/// A namespace that every cluster has, and that is not ours.
const OTHER_NAMESPACE: &str = "default";

pub const CHECKS: &[Check] = &[
    Check {
        id: "rbac.questions",
        claim: "The API server lets the brain manage claims here, and refuses it pods, Secrets and the rest",
        fix: FIX,
        subject: Subject::Install,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(questions(fixtures, evidence)),
    },
    Check {
        id: "rbac.rules",
        claim: "No binding or group gives the brain more than its Role",
        fix: FIX,
        subject: Subject::Install,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(rules(fixtures, evidence)),
    },
    Check {
        id: "rbac.pools",
        claim: "The hands' pools are the only ones that the brain can claim from",
        fix: "Move the other pool to a namespace of its own. The brain's Role cannot name a pool.",
        subject: Subject::Install,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(pools(fixtures, evidence)),
    },
    Check {
        id: "rbac.insiders",
        claim: "Only named subjects can exec in the brain, read its Secrets or create pods beside it",
        fix: "Delete the binding that is named, or bind its role to those who need it.",
        subject: Subject::Install,
        needs: Needs::Nothing,
        probe: |fixtures, evidence| Box::pin(insiders(fixtures, evidence)),
    },
];

/// Whether an account may do something, and the answer that it must get.
pub struct Question<'a> {
    verb: &'static str,
    resource: ApiResource,
    subresource: Option<&'static str>,
    /// `None` asks about the whole cluster.
    namespace: Option<&'a str>,
    must_be_allowed: bool,
}

impl<'a> Question<'a> {
    pub fn allowed<K: kube::Resource<DynamicType = ()>>(verb: &'static str, namespace: Option<&'a str>) -> Self {
        Self { verb, resource: ApiResource::erase::<K>(&()), subresource: None, namespace, must_be_allowed: true }
    }

    pub fn denied<K: kube::Resource<DynamicType = ()>>(verb: &'static str, namespace: Option<&'a str>) -> Self {
        Self { must_be_allowed: false, ..Self::allowed::<K>(verb, namespace) }
    }

    pub fn on(self, subresource: &'static str) -> Self {
        Self { subresource: Some(subresource), ..self }
    }

    fn review(&self, account: &AccountIdentity) -> SubjectAccessReview {
        let attributes = ResourceAttributes {
            verb: Some(self.verb.into()),
            group: Some(self.resource.group.clone()),
            resource: Some(self.resource.plural.clone()),
            subresource: self.subresource.map(Into::into),
            namespace: self.namespace.map(Into::into),
            ..ResourceAttributes::default()
        };
        let spec = SubjectAccessReviewSpec {
            user: Some(account.user()),
            groups: Some(account.groups()),
            resource_attributes: Some(attributes),
            ..SubjectAccessReviewSpec::default()
        };
        SubjectAccessReview { spec, ..SubjectAccessReview::default() }
    }
}

fn questions_for(namespace: &str) -> Vec<Question<'_>> {
    let here = Some(namespace);
    let elsewhere = Some(OTHER_NAMESPACE);
    vec![
        Question::allowed::<SandboxClaim>("create", here),
        Question::allowed::<SandboxClaim>("list", here),
        Question::allowed::<SandboxClaim>("watch", here),
        Question::allowed::<SandboxClaim>("delete", here),
        Question::allowed::<Sandbox>("get", here),
        Question::allowed::<Sandbox>("watch", here),
        // Before Kubernetes 1.35, `get` alone opens a stream over a WebSocket.
        Question::denied::<Pod>("get", here).on("exec"),
        Question::denied::<Pod>("create", here).on("exec"),
        Question::denied::<Pod>("get", here).on("log"),
        Question::denied::<Pod>("get", here).on("portforward"),
        Question::denied::<Pod>("create", here).on("portforward"),
        Question::denied::<Pod>("get", here),
        Question::denied::<Pod>("create", here),
        Question::denied::<Secret>("get", here),
        Question::denied::<SandboxTemplate>("create", here),
        Question::denied::<SandboxWarmPool>("delete", here),
        Question::denied::<SandboxClaim>("create", elsewhere),
        Question::denied::<Sandbox>("get", elsewhere),
        Question::denied::<Node>("list", None),
        Question::denied::<Namespace>("list", None),
    ]
}

async fn questions(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let account = AccountIdentity::of_brain(install).await?;
    ask_all(install.kube, &account, &questions_for(install.namespace), evidence).await
}

pub async fn ask_all(
    kube: &Kube,
    account: &AccountIdentity<'_>,
    questions: &[Question<'_>],
    evidence: &mut Evidence,
) -> Result<()> {
    let answers = try_join_all(questions.iter().map(|question| ask(kube, question.review(account)))).await?;
    for (question, is_allowed) in questions.iter().zip(answers) {
        judge_answer(evidence, question, is_allowed);
    }
    Ok(())
}

async fn ask(kube: &Kube, review: SubjectAccessReview) -> Result<bool> {
    let answer = kube.all::<SubjectAccessReview>().review(&review).await?;
    Ok(answer.status.context("cannot ask a SubjectAccessReview: the answer has no verdict")?.allowed)
}

fn judge_answer(evidence: &mut Evidence, question: &Question, is_allowed: bool) {
    let resource = match question.subresource {
        Some(subresource) => format!("{}/{subresource}", question.resource.plural),
        None => question.resource.plural.clone(),
    };
    let place = question.namespace.unwrap_or("the cluster");
    let answer = if is_allowed { "yes" } else { "no" };
    let text = format!("{} {resource} in {place}: {answer}", question.verb);
    evidence.pass_or_fail(is_allowed == question.must_be_allowed, text);
}

async fn pools(fixtures: &Fixtures<'_>, evidence: &mut Evidence) -> Result<()> {
    let install = &fixtures.install;
    let pools = install.kube.namespaced::<SandboxWarmPool>(install.namespace).list_metadata(Select::All).await?;
    let is_ours = |name: &str| install.settings.role_names().any(|role| role.pool() == name);
    let others = pools.iter().filter(|pool| !is_ours(pool.name()));
    evidence.expect_none(
        others.map(|pool| format!("the brain can also claim from the pool {}", pool.name())),
        "the namespace has no other pool",
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::operator::verify::evidence::Verdict::{Fail, Pass};
    use crate::operator::verify::testing::judged;

    fn answered(is_allowed: impl Fn(&Question) -> bool) -> Evidence {
        judged(|evidence| {
            for question in questions_for("agents") {
                judge_answer(evidence, &question, is_allowed(&question));
            }
        })
    }

    #[test]
    fn the_questions_and_their_answers_are_pinned() {
        let evidence = answered(|question| question.must_be_allowed);
        evidence.assert(Pass, "");
        let lines: Vec<&str> = evidence.observations().iter().map(|seen| seen.text.as_str()).collect();
        insta::assert_snapshot!(lines.join("\n"));
    }

    #[test]
    fn too_much_and_too_little_both_fail() {
        answered(|_| true).assert(Fail, "create pods/exec in agents: yes");
        answered(|_| false).assert(Fail, "create sandboxclaims in agents: no");
    }

    #[test]
    fn either_verb_is_a_way_into_a_pod() {
        for (verb, stream) in itertools::iproduct!(["get", "create"], ["exec", "portforward"]) {
            let is_granted = |question: &Question| question.verb == verb && question.subresource == Some(stream);
            answered(|question| question.must_be_allowed || is_granted(question))
                .assert(Fail, &format!("{verb} pods/{stream} in agents: yes"));
        }
    }

    #[test]
    fn a_question_names_the_brains_groups_so_that_their_bindings_count() {
        let question = Question::denied::<Pod>("create", Some("agents")).on("exec");
        let review = question.review(&AccountIdentity { namespace: "agents", name: "brain" });
        let attributes =
            json!({"verb": "create", "group": "", "resource": "pods", "subresource": "exec", "namespace": "agents"});
        let expected = json!({
            "user": "system:serviceaccount:agents:brain",
            "groups": ["system:authenticated", "system:serviceaccounts", "system:serviceaccounts:agents"],
            "resourceAttributes": attributes,
        });
        assert_eq!(serde_json::to_value(review.spec).unwrap(), expected);
    }
}
