//! Finds the IAM roles and ECR repositories that `setup` made under other names than the settings now give.

use futures::future::join_all;

use super::observe::{Named, Observed, read_repository, read_role};
use super::ownership::{Owner, Ownership};
use super::resource::Resource;
use crate::operator::aws::Tags;
use crate::operator::reading::Reading;
use crate::operator::target::{Account, Target, pods};
use crate::operator::ui::Failure;

/// All of an install that could be found.
pub struct Discovered {
    pub observed: Observed,
    /// A sentence for each place that may hold more of the install, and that could not be looked at.
    pub unseen: Vec<String>,
}

/// Reads the install, with every role and repository that it names itself.
pub async fn recorded(target: &Target) -> Observed {
    let mut observed = read_with_record(target).await;
    let owner = observed.owner(&target.settings);
    prefer_the_installs_names(&mut observed, &owner);
    observed
}

/// Like `recorded`, and also searches the account unless the install's record is complete.
pub async fn everything(target: &Target) -> Discovered {
    let mut observed = read_with_record(target).await;
    let owner = observed.owner(&target.settings);
    let unseen = match &target.account {
        Some(account) => search(account, &mut observed, &owner, target.namespace()).await,
        None => unseen_without_an_account(&observed),
    };
    prefer_the_installs_names(&mut observed, &owner);
    Discovered { observed, unseen }
}

async fn read_with_record(target: &Target) -> Observed {
    let mut observed = Observed::read(target).await;
    let record = observed.record();
    if let Some(account) = &target.account {
        add_roles(account, &mut observed, record.roles).await;
        add_repositories(account, &mut observed, record.repositories).await;
    }
    observed
}

async fn add_roles(account: &Account, observed: &mut Observed, names: impl IntoIterator<Item = String>) {
    let Some(aws) = &mut observed.aws else { return };
    let unread: Vec<String> = names.into_iter().filter(|name| aws.roles().all(|role| role.name != *name)).collect();
    aws.other_roles.extend(join_all(unread.iter().map(|name| read_role(account, name))).await);
}

async fn add_repositories(account: &Account, observed: &mut Observed, names: impl IntoIterator<Item = String>) {
    let Some(aws) = &mut observed.aws else { return };
    let is_unread = |name: &String| aws.repositories().all(|repository| repository.name != *name);
    let unread: Vec<String> = names.into_iter().filter(is_unread).collect();
    aws.other_repositories.extend(join_all(unread.iter().map(|name| read_repository(account, name))).await);
}

/// The operator's policy allows no search, so one that fails stops nothing. Returns what stayed unseen.
async fn search(account: &Account, observed: &mut Observed, owner: &Owner, namespace: &str) -> Vec<String> {
    let record = observed.record();
    let has_our_namespace = observed.object(Resource::Namespace).is_some_and(|found| owner.labelled(found).is_ours());
    // Every release notes a repository on the namespace before it makes one.
    let never_had_a_repository = has_our_namespace && record.repositories.is_empty();
    if never_had_a_repository && let Some(aws) = &mut observed.aws {
        aws.repository.take_if(|repository| repository.reading.failure().is_some());
    }
    if record.complete {
        return Vec::new();
    }

    let is_ours = |tags: &Tags| owner.tagged(tags) == Ownership::Ours;
    let mut unseen = Vec::new();
    match account.aws.find_roles(namespace, is_ours).await {
        Ok(names) => add_roles(account, observed, names).await,
        Err(error) => unseen.push(unsearched("an IAM role", "POD_IDENTITY_ROLE_NAME", error.into())),
    }
    if never_had_a_repository {
        return unseen;
    }
    if observed.aws.as_ref().is_some_and(|aws| aws.repositories().next().is_none()) {
        unseen.push("ECR was not looked at, since BRAIN_IMAGE or IMAGE_REPOSITORY is set".into());
        return unseen;
    }
    match account.aws.find_repositories(is_ours).await {
        Ok(names) => add_repositories(account, observed, names).await,
        Err(error) => unseen.push(unsearched("an ECR repository", "ECR_REPOSITORY", error.into())),
    }
    unseen
}

fn unsearched(kind: &str, setting: &str, error: anyhow::Error) -> String {
    let cause = Failure::of(&error).message;
    format!("if a setup made {kind} under yet another name, it stays until cleanup is given that {setting} ({cause})")
}

fn unseen_without_an_account(observed: &Observed) -> Vec<String> {
    if observed.pods.items().iter().any(pods::has_pod_identity) {
        return vec!["the brain has an IAM role, and AWS was not looked at; run cleanup with PLATFORM=eks".into()];
    }
    Vec::new()
}

/// Puts the role and the repository that the install uses in the place of those that the settings name.
fn prefer_the_installs_names(observed: &mut Observed, owner: &Owner) {
    let record = observed.record();
    let latest_repository = observed.recorded_repository().map(str::to_owned);
    let Some(aws) = &mut observed.aws else { return };

    let associated = aws.association.present().map(|association| association.role_name());
    let is_tagged = aws.role.reading.present().is_some_and(|role| owner.may_own(&role.tags));
    let is_the_installs = is_tagged || record.roles.contains(&aws.role.name) || associated == Some(&aws.role.name);
    prefer(&mut aws.role, is_the_installs, &mut aws.other_roles, associated);

    if let Some(repository) = &mut aws.repository {
        let is_tagged = repository.reading.present().is_some_and(|found| owner.may_own(&found.tags));
        let is_the_installs = is_tagged || record.repositories.contains(&repository.name);
        prefer(repository, is_the_installs, &mut aws.other_repositories, latest_repository.as_deref());
    }
}

/// A name that only the settings give is dropped. The operator may have no right to read it, and it holds nothing.
fn prefer<T>(configured: &mut Named<T>, is_the_installs: bool, others: &mut Vec<Named<T>>, in_use: Option<&str>) {
    let rank = |named: &Named<T>| {
        let exists = matches!(named.reading, Reading::Present(_));
        (exists, in_use == Some(&named.name), named.reading.failure().is_none())
    };
    let Some(best) = (0..others.len()).max_by_key(|&position| rank(&others[position])) else { return };
    if is_the_installs && rank(configured) >= rank(&others[best]) {
        return;
    }
    let preferred = Named { instead_of: Some(configured.name.clone()), ..others.remove(best) };
    let displaced = std::mem::replace(configured, preferred);
    if is_the_installs {
        others.push(displaced);
    }
}
