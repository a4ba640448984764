//! `bh logs`: shows the brain's log.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use serde::Serialize;

use super::context::Context;
use crate::operator::target::{brain_pod, pods};
use crate::operator::ui::Printer;
use crate::shared::audit;
use crate::shared::kube::Object;
use crate::shared::logging::LogEntry;
use crate::shared::text::{count, one_line, terminal_safe_json};

#[derive(clap::Args)]
pub struct Logs {
    /// Keep printing new lines
    #[arg(long, short)]
    follow: bool,
}

/// A line of the container's log.
#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
enum Line {
    Entry(LogEntry),
    /// Anything else that the brain printed, such as the error that it ended with.
    Other {
        message: String,
    },
}

impl Line {
    /// Returns `None` for an audit line, which `bh audit` shows.
    fn parse(text: &str) -> Option<Self> {
        if text.starts_with(audit::LINE_START) {
            return None;
        }
        match serde_json::from_str(text) {
            Ok(entry) => Some(Self::Entry(entry)),
            Err(_) => Some(Self::Other { message: text.into() }),
        }
    }

    fn print(&self, printer: &Printer) {
        if printer.is_json() {
            let json = serde_json::to_string(self).expect("a line is plain data");
            return printer.styled_data(terminal_safe_json(&json));
        }
        let text = match self {
            Self::Entry(entry) => one_line(&entry.to_string()),
            Self::Other { message } => one_line(message),
        };
        printer.styled_data(text);
    }
}

impl Logs {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let target = context.target().await?;
        let kube = target.kube()?;
        let pod = brain_pod::find_in_any_state(kube, target.namespace()).await?;
        warn_of_gaps(&pod, target.namespace(), &context.printer);
        let mut is_empty = true;
        let print = |text: &str| {
            if let Some(line) = Line::parse(text) {
                line.print(&context.printer);
                is_empty = false;
            }
        };
        brain_pod::read_log(kube, &pod, self.follow, print).await?;
        if is_empty {
            context.printer.note("this log has no entries; with BRAIN_LOG=debug, `bh setup` makes the brain log more");
        }
        Ok(())
    }
}

/// Kubernetes shows the log of one run of one container, which may not be the run that the operator has in mind.
fn warn_of_gaps(pod: &Pod, namespace: &str, printer: &Printer) {
    let name = pod.name();
    if !pods::is_ready(pod) {
        printer.warn(format!("this is the log of pod {name}, which is not ready: {}", pods::waiting_for(pod)));
    }
    let containers = pod.status.iter().filter_map(|status| status.container_statuses.as_ref()).flatten();
    let restarts: usize = containers.map(|container| usize::try_from(container.restart_count).unwrap_or(0)).sum();
    if restarts > 0 {
        printer.warn(format!(
            "the log begins after the brain's {}; `kubectl -n {namespace} logs --previous {name}` shows the run before",
            count(restarts, "restart")
        ));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn audit_lines_are_left_out_and_a_last_error_is_kept() {
        assert_eq!(Line::parse(r#"{"bh_audit":1,"session":"a"}"#), None);
        let error = "error: read /etc/bh/config.json";
        assert_eq!(Line::parse(error), Some(Line::Other { message: error.into() }));
        let entry = r#"{"time":"2026-01-02T03:04:05Z","level":"info","message":"reconnected"}"#;
        let Some(Line::Entry(entry)) = Line::parse(entry) else { panic!("not read as an entry") };
        assert_eq!(entry.to_string(), "2026-01-02T03:04:05.000Z info  reconnected");
    }
}
