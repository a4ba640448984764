//! What a step does. An operation holds every choice that the planner made, so that the executor makes none.

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};

use super::write::{Service, Write};
use crate::operator::aws::{Association, Repository, TrustPolicy};
use crate::operator::install::admission::Workload;
use crate::operator::install::desired::Manifest;
use crate::operator::install::record::Record;
use crate::operator::install::resource::ObjectId;
use crate::operator::install::{drift, managed_fields};
use crate::shared::digest::sha256;
use crate::shared::kube::{Object, Sandbox, SandboxClaim};
use crate::shared::role::RoleName;

#[derive(Clone, Debug)]
pub enum Operation {
    /// Applies the object's manifest, filled with the token and the image that earlier steps made.
    Apply {
        id: ObjectId,
        preparation: Preparation,
    },
    StoreToken {
        id: ObjectId,
        write: TokenWrite,
        source: TokenSource,
    },
    /// Deletes these very objects, and waits until they are gone.
    Delete(Vec<Seen>),
    /// Lists the claims, and deletes those that are ours.
    DeleteClaims,
    /// Lists the Jobs of runs, deletes those that are ours, and waits until their pods have ended.
    StopRuns,
    /// Lists the claims, and labels those that the blueprint's brain made.
    LabelClaims,
    StoreRecord {
        namespace: Seen,
        record: Record,
    },

    CreateRepository,
    TagRepository(Repository),
    DeleteRepository,
    /// `repository` is a registry's address, or a name in ECR, where the address is known only once it exists.
    PublishImage {
        repository: String,
    },

    /// Creates the role with its tags, trust policy and boundary, and then writes its inline policy.
    CreateRole,
    UpdateRole(Vec<RoleUpdate>),
    DeleteRole,

    /// `replaces` is the id of the association that an earlier step deleted, which EKS may list for a while yet.
    CreateAssociation {
        replaces: Option<String>,
        trust: TrustPolicy,
    },
    TagAssociation(Association),
    /// Deletes an association that a later step replaces. That step reads what EKS then holds.
    DeleteOldAssociation {
        id: String,
    },
    DeleteAssociation {
        id: String,
    },

    /// Waits until the brain runs no turn, nor anything else that a change would interrupt.
    WaitUntilIdle,
    /// Asks in dry runs whether the cluster would admit these pods.
    CheckAdmission(Workload),
    /// Waits until the pool is full of current pods, and deletes the warm pods and Sandboxes that are not.
    WaitForPool(RoleName),
    /// Waits until one brain pod is ready, and deletes each that has a fault.
    WaitForBrain(OldBrain),
    /// Waits until the brain says that it applies the desired rules, and has the kubelet bring them to it.
    WaitForRules,
    /// Tries a connection from a warm pod, beside the same from a short-lived control pod.
    ProbeEnforcement,
    /// Dials the Kubernetes API and DNS from a brain whose egress is restricted.
    ProbeBrainEgress(Confinement),
    /// Asks the brain for its version, since the `bh` that made a published image may not understand this one.
    ProbeBrainVersion,
    /// Asks the brain whether its `bh`, which runs take a copy of, has the operator's side.
    ProbeRunnerImage,
    /// Waits until the brain's pod is gone, and deletes the claims that it made until then.
    WaitForBrainToStop,
    WaitForHandsToStop(RoleName),
}

/// An object as it was observed. Its UID keeps a write from reaching a later object of the same name.
#[derive(Clone, Debug)]
pub struct Seen {
    pub id: ObjectId,
    pub metadata: Box<ObjectMeta>,
}

impl Seen {
    pub fn new(id: ObjectId, object: &impl Object) -> Self {
        Self { id, metadata: Box::new(object.meta().clone()) }
    }
}

/// What must be done to the live object before its manifest can be applied.
#[derive(Clone, Debug, PartialEq)]
pub enum Preparation {
    Nothing,
    /// Others own fields in its body. An apply removes those only once they are ours.
    TakeOver,
    /// A field differs that cannot be changed, so this very object is deleted.
    Delete(Box<ObjectMeta>),
}

impl Preparation {
    pub fn needed(manifest: &Manifest, live: &DynamicObject) -> Self {
        // A Namespace's body holds only the finalizers of Kubernetes itself, which are not ours to take.
        let is_namespaced = live.metadata.namespace.is_some();
        if live.is_terminating() {
            Self::Nothing
        } else if drift::needs_replacing(manifest, live) {
            Self::Delete(Box::new(live.metadata.clone()))
        } else if is_namespaced && !managed_fields::editors(&live.metadata).is_empty() {
            Self::TakeOver
        } else {
            Self::Nothing
        }
    }
}

/// What may become of a brain that runs when the wait for the brain begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OldBrain {
    Stays,
    /// The plan replaces it, so it may go first if a quota has no room for both.
    MayGoFirst,
}

/// Whether a plan changes the brain's pod or its network policies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confinement {
    Unchanged,
    New,
}

/// Which token is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TokenSource {
    /// The one that the install has.
    Kept,
    /// A random one. `old_digest` is that of the token which it retires, if there is one.
    New { old_digest: Option<String> },
}

impl TokenSource {
    pub fn retires(&self, token: &str) -> bool {
        matches!(self, Self::New { old_digest: Some(digest) } if *digest == sha256(token))
    }
}

/// How the token's Secret is written. Each way fails if another run has written it since it was observed.
#[derive(Clone, Debug, PartialEq)]
pub enum TokenWrite {
    Create,
    Patch(Box<ObjectMeta>),
    Replace(Box<ObjectMeta>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RoleUpdate {
    Tags,
    Trust,
    Boundary(String),
    Policy,
}

impl RoleUpdate {
    fn call(&self) -> &'static str {
        match self {
            Self::Tags => "TagRole",
            Self::Trust => "UpdateAssumeRolePolicy",
            Self::Boundary(_) => "PutRolePermissionsBoundary",
            Self::Policy => "PutRolePolicy",
        }
    }
}

impl Operation {
    /// Every write that the executor may make for this operation, in order. `name` is that of the step's resource.
    pub fn writes(&self, name: &str) -> Vec<Write> {
        let iam = |call| Write::new(Service::Iam, call, name);
        let eks = |call| Write::new(Service::Eks, call, name);
        let ecr = |call| Write::new(Service::Ecr, call, name);
        let claims = ApiResource::erase::<SandboxClaim>(&());
        let pods = ApiResource::erase::<Pod>(&());
        match self {
            Self::Apply { id, preparation } => apply_writes(id, preparation),
            Self::StoreToken { id, write, .. } => token_writes(id, write),
            Self::Delete(objects) => objects.iter().map(|object| Write::object("delete", &object.id)).collect(),
            Self::DeleteClaims => vec![Write::each("delete", &claims, "deletes each claim that is ours by then")],
            Self::StopRuns => {
                vec![Write::each("delete", &ApiResource::erase::<Job>(&()), "deletes the Job of each run")]
            }
            Self::LabelClaims => vec![Write::each("patch", &claims, "labels each claim that is unlabelled by then")],
            Self::StoreRecord { namespace, .. } => vec![Write::object("patch", &namespace.id)],

            Self::CreateRepository => vec![ecr("CreateRepository")],
            Self::TagRepository(_) => vec![ecr("TagResource")],
            Self::DeleteRepository => vec![ecr("DeleteRepository")],
            Self::PublishImage { repository } => {
                vec![Write::new(Service::Registry, "push", &format!("{repository}:{name}"))]
            }

            Self::CreateRole => vec![iam("CreateRole"), iam("PutRolePolicy")],
            Self::UpdateRole(updates) => updates.iter().map(|update| iam(update.call())).collect(),
            Self::DeleteRole => vec![iam("DeleteRolePolicy"), iam("DeleteRole")],

            Self::CreateAssociation { .. } => vec![eks("CreatePodIdentityAssociation")],
            Self::TagAssociation(_) => vec![eks("TagResource")],
            Self::DeleteOldAssociation { .. } | Self::DeleteAssociation { .. } => {
                vec![eks("DeletePodIdentityAssociation")]
            }

            Self::WaitForPool(_) => {
                let sandboxes = ApiResource::erase::<Sandbox>(&());
                vec![
                    Write::each("delete", &pods, "deletes any warm pod that has failed or was given a debug container"),
                    Write::each("delete", &sandboxes, "deletes any warm Sandbox that differs from the template"),
                ]
            }
            Self::WaitForBrain(old) => {
                let mut writes = vec![Write::each(
                    "delete",
                    &pods,
                    "deletes any brain pod that was edited or lacks its credentials",
                )];
                if *old == OldBrain::MayGoFirst {
                    let replica_sets = ApiResource::erase::<ReplicaSet>(&());
                    writes.push(Write::each(
                        "delete",
                        &replica_sets,
                        "stops the old brain first if a quota has no room for both",
                    ));
                }
                writes
            }
            Self::WaitForRules => {
                vec![Write::each("patch", &pods, "annotates the brain's pod, which goes on running")]
            }
            Self::ProbeEnforcement => {
                let policies = ApiResource::erase::<NetworkPolicy>(&());
                vec![
                    Write::each("create", &policies, "opens the network of the probe pods"),
                    Write::each("create", &pods, "creates two probe pods"),
                    Write::each("delete", &pods, "deletes the probe pods"),
                    Write::each("delete", &policies, "deletes the policies of the probe pods"),
                ]
            }
            Self::WaitForBrainToStop => {
                vec![Write::each("delete", &claims, "deletes any claim that it made meanwhile")]
            }
            Self::WaitUntilIdle
            | Self::CheckAdmission(_)
            | Self::ProbeBrainEgress(_)
            | Self::ProbeBrainVersion
            | Self::ProbeRunnerImage
            | Self::WaitForHandsToStop(_) => Vec::new(),
        }
    }
}

fn apply_writes(id: &ObjectId, preparation: &Preparation) -> Vec<Write> {
    let apply = Write::object("apply", id);
    match preparation {
        Preparation::Nothing => vec![apply],
        Preparation::TakeOver => {
            vec![Write::object("patch", id).with_note("takes over the fields that others wrote"), apply]
        }
        Preparation::Delete(_) => vec![Write::object("delete", id), apply],
    }
}

fn token_writes(id: &ObjectId, write: &TokenWrite) -> Vec<Write> {
    match write {
        TokenWrite::Create => vec![Write::object("create", id)],
        TokenWrite::Patch(_) => vec![Write::object("patch", id)],
        TokenWrite::Replace(_) => vec![Write::object("delete", id), Write::object("create", id)],
    }
}
