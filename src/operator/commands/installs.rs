//! `bh installs`: the installs of an account and a cluster. `prune` has a module of its own.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::context::Context;
use super::prune::Prune;
use crate::operator::install::fleet::{ClusterState, Entry, Fleet, Place};
use crate::operator::ui::table;
use crate::shared::text::{duration, join};

#[derive(clap::Subcommand)]
pub enum Installs {
    /// Show every install with its age, also those whose cluster is gone
    List {
        /// Only the installs whose namespace starts with this
        #[arg(long, value_name = "TEXT")]
        namespace_prefix: Option<String>,
    },
    /// Clean up the old installs of this cluster and of clusters that are gone
    Prune(Prune),
}

#[derive(Serialize)]
struct Report<'a> {
    installs: Vec<Listed<'a>>,
    unseen: &'a [String],
}

#[derive(Serialize)]
struct Listed<'a> {
    #[serde(flatten)]
    entry: &'a Entry,
    age_seconds: Option<u64>,
}

impl Installs {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::List { namespace_prefix } => list(&namespace_prefix.unwrap_or_default(), context).await,
            Self::Prune(prune) => prune.run(context).await,
        }
    }
}

async fn list(prefix: &str, context: &Context) -> Result<()> {
    let place = Place::locate(context.settings()?).await?;
    let fleet = Fleet::search(&place, &context.printer).await;
    let now = Timestamp::now();
    let installs = fleet.entries(prefix).into_iter().map(|entry| Listed { entry, age_seconds: entry.age_seconds(now) });
    let report = Report { installs: installs.collect(), unseen: &fleet.unseen };
    context.printer.result(&report, || report.text());
    Ok(fleet.require_complete()?)
}

impl Report<'_> {
    fn text(&self) -> String {
        if self.installs.is_empty() {
            return "no install was found".into();
        }
        let mut rows = vec![["NAMESPACE", "CLUSTER", "REGION", "AGE", "FOUND"].map(String::from)];
        rows.extend(self.installs.iter().map(Listed::row));
        table(&rows)
    }
}

impl Listed<'_> {
    fn row(&self) -> [String; 5] {
        let id = &self.entry.id;
        let cluster = id.cluster.as_deref().unwrap_or("-");
        let cluster = match self.entry.cluster_state {
            ClusterState::Current | ClusterState::Other => cluster.to_owned(),
            ClusterState::Gone => format!("{cluster} (gone)"),
            ClusterState::Undetermined => format!("{cluster} (not read)"),
        };
        let region = id.region.as_deref().unwrap_or("-").to_owned();
        let age = self.age_seconds.map(Duration::from_secs).map_or("unknown".into(), duration);
        [id.namespace.clone(), cluster, region, age, self.resources()]
    }

    fn resources(&self) -> String {
        let entry = self.entry;
        let mut found = Vec::new();
        if entry.has_namespace {
            found.push(if entry.made_by_hand { "namespace made by hand" } else { "namespace" });
        }
        if entry.has_probes {
            found.push("probes");
        }
        if entry.has_association {
            found.push("association");
        }
        found.extend(entry.roles.iter().map(|_| "role"));
        found.extend(entry.repositories.iter().map(|_| "repository"));
        join(found)
    }
}
