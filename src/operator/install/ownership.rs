//! Decides whose a resource is, from its labels or tags.
//!
//! The blueprint is the set of scripts and manifests that makes the same install by hand. It marks its resources less
//! exactly than `bh` does, so they count as ours only on the evidence of their namespace.

use super::resource::Resource;
use crate::operator::aws::{Association, Role, Tags};
use crate::operator::reading::Reading;
use crate::operator::settings::Settings;
use crate::operator::target::install_id;
use crate::shared::kube::{Object, SandboxClaim};
use crate::shared::names;
use crate::shared::role::RoleName;
use crate::shared::text::join;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ownership {
    Ours,
    /// It was made from the blueprint. It is ours, and `setup` marks it so.
    Adoptable,
    /// It is not ours to change or delete, for this reason.
    Foreign(String),
    Undetermined(String),
}

impl Ownership {
    pub fn is_ours(&self) -> bool {
        matches!(self, Self::Ours | Self::Adoptable)
    }
}

/// What the namespace says about how the install was made.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// The namespace is absent, or is not the blueprint's.
    NotBlueprint,
    /// `neighbours` are the namespaces of other installs that may share its IAM role and its repository.
    Blueprint { neighbours: Reading<Vec<String>> },
    /// The namespace could not be read, for this reason.
    Undetermined(String),
}

impl Origin {
    pub fn is_blueprint(&self) -> bool {
        matches!(self, Self::Blueprint { .. })
    }
}

/// The blueprint labels only its namespace, and leaves out the install's label.
pub fn is_blueprint_namespace(namespace: &impl Object) -> bool {
    namespace.label(names::MANAGED_BY_LABEL) == Some(names::PRODUCT) && namespace.label(names::INSTALL).is_none()
}

/// One install, as the judge of what belongs to it.
#[derive(Clone, Debug)]
pub struct Owner {
    namespace: String,
    install: String,
    origin: Origin,
}

impl Owner {
    pub fn new(settings: &Settings, origin: Origin) -> Self {
        Self { namespace: settings.namespace.clone(), install: install_id(settings), origin }
    }

    /// Judges an object by its labels alone, as though no blueprint existed.
    pub fn labelled(&self, object: &impl Object) -> Ownership {
        match (object.label(names::MANAGED_BY_LABEL), object.label(names::INSTALL)) {
            (_, Some(install)) if install != self.namespace => {
                Ownership::Foreign(format!("it is labelled for the install {install}"))
            }
            (Some(names::PRODUCT), Some(_)) => Ownership::Ours,
            (Some(names::PRODUCT) | None, _) => Ownership::Foreign("it lacks this install's labels".into()),
            (Some(manager), _) => Ownership::Foreign(format!("it is managed by {manager}")),
        }
    }

    /// Judges the object that has the kind and the name of `resource`.
    pub fn object(&self, resource: Resource, object: &impl Object) -> Ownership {
        if !resource.is_optional() && self.may_adopt(object) { Ownership::Adoptable } else { self.labelled(object) }
    }

    /// The blueprint's claims have no label of ours, and are known by their pool.
    pub fn claim(&self, claim: &SandboxClaim) -> Ownership {
        if claim.role() == Some(RoleName::DEFAULT) && self.may_adopt(claim) {
            Ownership::Adoptable
        } else {
            self.labelled(claim)
        }
    }

    pub fn owns_probe(&self, object: &impl Object) -> bool {
        object.label(names::PROBE_LABEL).is_some() && self.labelled(object).is_ours()
    }

    fn may_adopt(&self, object: &impl Object) -> bool {
        self.origin.is_blueprint()
            && object.label(names::INSTALL).is_none()
            && object.label(names::MANAGED_BY_LABEL).is_none_or(|manager| manager == names::PRODUCT)
    }

    /// Judges an AWS resource by its tags.
    pub fn tagged(&self, tags: &Tags) -> Ownership {
        match tags.get(names::INSTALL) {
            Some(other) if *other != self.install => {
                Ownership::Foreign(format!("it is tagged for the install {other}"))
            }
            _ if !has_product_tag(tags) => {
                Ownership::Foreign(format!("it lacks the tag {}={}", names::MANAGED_BY_TAG, names::PRODUCT))
            }
            Some(_) => Ownership::Ours,
            None => self.tagged_by_a_blueprint(),
        }
    }

    /// Whether these are our tags, or the blueprint's beside a blueprint's namespace. Neighbours are not considered.
    pub fn may_own(&self, tags: &Tags) -> bool {
        match tags.get(names::INSTALL) {
            Some(install) => has_product_tag(tags) && *install == self.install,
            None => has_product_tag(tags) && self.origin.is_blueprint(),
        }
    }

    /// The blueprint's tag does not say which install made a resource. It is ours only if no other could have.
    fn tagged_by_a_blueprint(&self) -> Ownership {
        let remedy = format!("if it is this install's, tag it {}={}", names::INSTALL, self.install);
        match &self.origin {
            Origin::NotBlueprint => Ownership::Foreign(format!("a blueprint install elsewhere may use it; {remedy}")),
            Origin::Undetermined(why) | Origin::Blueprint { neighbours: Reading::Undetermined(why) } => {
                Ownership::Undetermined(why.clone())
            }
            Origin::Blueprint { neighbours } => match neighbours.items() {
                [] => Ownership::Adoptable,
                others => Ownership::Foreign(format!("the install in {} may share it; {remedy}", join(others))),
            },
        }
    }

    /// A role that someone has added to serves them too, whatever its tags say.
    pub fn role(&self, role: &Role) -> Ownership {
        let ownership = self.tagged(&role.tags);
        if ownership.is_ours() && !role.additions.is_empty() {
            return Ownership::Foreign(format!("it has gained {}; remove that first", join(&role.additions)));
        }
        ownership
    }

    /// The blueprint's association has no tag, and is known by its namespace and its role.
    pub fn association(&self, association: &Association, role: &Reading<Role>) -> Ownership {
        if let Some(add_on) = &association.owner {
            return Ownership::Foreign(format!("it belongs to the add-on {add_on}"));
        }
        let tags = &association.tags;
        let is_unclaimed = !tags.contains_key(names::INSTALL)
            && tags.get(names::MANAGED_BY_TAG).is_none_or(|manager| manager == names::PRODUCT);
        if !(is_unclaimed && self.origin.is_blueprint()) {
            return self.tagged(tags);
        }
        match role {
            Reading::Present(role) if role.arn == association.role_arn && self.may_own(&role.tags) => {
                Ownership::Adoptable
            }
            Reading::Undetermined(why) => Ownership::Undetermined(why.clone()),
            Reading::Present(_) | Reading::Absent => {
                Ownership::Foreign(format!("it is for the role {}", association.role_arn))
            }
        }
    }
}

fn has_product_tag(tags: &Tags) -> bool {
    tags.get(names::MANAGED_BY_TAG).is_some_and(|manager| manager == names::PRODUCT)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Namespace;
    use kube::api::ObjectMeta;

    use super::*;

    const MANAGED: (&str, &str) = (names::MANAGED_BY_LABEL, names::PRODUCT);
    const PRODUCT_TAG: (&str, &str) = (names::MANAGED_BY_TAG, names::PRODUCT);
    const OUR_TAG: (&str, &str) = (names::INSTALL, "us-west-2/c/ns");

    fn owner(origin: Origin) -> Owner {
        Owner::new(&Settings::from_file("CLUSTER_NAME=c\nNAMESPACE=ns").unwrap(), origin)
    }

    fn blueprint(neighbours: &[&str]) -> Owner {
        let neighbours = neighbours.iter().map(|name| name.to_string()).collect();
        owner(Origin::Blueprint { neighbours: Reading::Present(neighbours) })
    }

    fn marks(pairs: &[(&str, &str)]) -> Tags {
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    fn labelled(pairs: &[(&str, &str)]) -> Namespace {
        let metadata = ObjectMeta { labels: Some(marks(pairs)), ..ObjectMeta::default() };
        Namespace { metadata, ..Namespace::default() }
    }

    fn is_foreign(ownership: Ownership) -> bool {
        matches!(ownership, Ownership::Foreign(_))
    }

    #[test]
    fn an_object_is_ours_only_with_both_labels() {
        let judge = |pairs: &[(&str, &str)]| owner(Origin::NotBlueprint).object(Resource::Role, &labelled(pairs));
        assert_eq!(judge(&[MANAGED, (names::INSTALL, "ns")]), Ownership::Ours);
        assert!(is_foreign(judge(&[])));
        assert!(is_foreign(judge(&[MANAGED])));
        assert!(is_foreign(judge(&[(names::INSTALL, "ns")])));
        assert!(is_foreign(judge(&[MANAGED, (names::INSTALL, "other")])));
        assert!(is_foreign(judge(&[(names::MANAGED_BY_LABEL, "Helm"), (names::INSTALL, "ns")])));
    }

    #[test]
    fn a_blueprint_namespace_makes_only_the_blueprints_unclaimed_objects_adoptable() {
        let owner = blueprint(&[]);
        assert_eq!(owner.object(Resource::Role, &labelled(&[])), Ownership::Adoptable);
        assert!(is_foreign(owner.object(Resource::ModelKey, &labelled(&[]))));
        assert!(is_foreign(owner.object(Resource::Role, &labelled(&[(names::MANAGED_BY_LABEL, "Helm")]))));
        assert!(is_foreign(owner.object(Resource::Role, &labelled(&[MANAGED, (names::INSTALL, "other")]))));
    }

    #[test]
    fn an_unlabelled_claim_is_adoptable_only_on_the_blueprints_pool() {
        let mut claim = SandboxClaim::default();
        assert!(is_foreign(blueprint(&[]).claim(&claim)));
        claim.spec.warm_pool_ref.name = RoleName::DEFAULT.pool();
        assert_eq!(blueprint(&[]).claim(&claim), Ownership::Adoptable);
        assert!(is_foreign(owner(Origin::NotBlueprint).claim(&claim)));
    }

    #[test]
    fn the_blueprints_tag_counts_only_beside_its_own_lone_namespace() {
        let tags = marks(&[PRODUCT_TAG]);
        assert_eq!(blueprint(&[]).tagged(&tags), Ownership::Adoptable);
        assert!(is_foreign(blueprint(&["twin"]).tagged(&tags)));
        assert!(is_foreign(owner(Origin::NotBlueprint).tagged(&tags)));
        let unread = owner(Origin::Blueprint { neighbours: Reading::default() });
        assert!(matches!(unread.tagged(&tags), Ownership::Undetermined(_)));
    }

    #[test]
    fn the_same_namespace_in_another_region_is_another_install() {
        let owner = owner(Origin::NotBlueprint);
        assert_eq!(owner.tagged(&marks(&[PRODUCT_TAG, OUR_TAG])), Ownership::Ours);
        assert!(is_foreign(owner.tagged(&marks(&[PRODUCT_TAG, (names::INSTALL, "us-east-1/c/ns")]))));
        assert!(is_foreign(owner.tagged(&marks(&[OUR_TAG]))));
    }

    #[test]
    fn a_role_that_gained_a_policy_is_no_longer_ours() {
        let additions = vec!["the inline policy extra".into()];
        let role = Role { tags: marks(&[PRODUCT_TAG, OUR_TAG]), additions, ..Role::default() };
        let expected = Ownership::Foreign("it has gained the inline policy extra; remove that first".into());
        assert_eq!(owner(Origin::NotBlueprint).role(&role), expected);
    }

    #[test]
    fn an_untagged_association_is_adoptable_only_with_the_blueprints_role() {
        let role = Reading::Present(Role { arn: "ours".into(), tags: marks(&[PRODUCT_TAG]), ..Role::default() });
        let of = |arn: &str| Association { role_arn: arn.into(), ..Association::default() };
        assert_eq!(blueprint(&[]).association(&of("ours"), &role), Ownership::Adoptable);
        assert!(is_foreign(blueprint(&[]).association(&of("theirs"), &role)));
        assert!(is_foreign(owner(Origin::NotBlueprint).association(&of("ours"), &role)));
        let add_ons = Association { owner: Some("metrics".into()), ..of("ours") };
        assert!(is_foreign(blueprint(&[]).association(&add_ons, &role)));
    }
}
