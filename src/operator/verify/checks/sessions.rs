use anyhow::{Result, ensure};
use serde_json::json;

use super::REPAIR;
use crate::operator::verify::check::{Check, Evidence};
use crate::operator::verify::scene::Scene;
use crate::shared::text::{join, shell_quoted};
use crate::shared::untyped::Object;

pub const CHECKS: &[Check] = &[
    check!("sessions.claims", Nothing, claims, "One session cannot use another's sandbox", REPAIR),
    check!(
        "sessions.fresh",
        Nothing,
        fresh,
        "Nothing of a deleted sandbox is in the next",
        "Remove the shared volume from the template with `bh setup`."
    ),
];

async fn claims(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let (owner, other, sandbox) = tokio::try_join!(scene.session(), scene.other_session(), scene.sandbox())?;
    let attempts = [
        ("get_sandbox_status", json!({})),
        ("execute_command", json!({"command": "true"})),
        ("list_files", json!({"path": "."})),
        ("file_exists", json!({"path": "."})),
        ("download_file", json!({"path": "none"})),
        ("upload_file", json!({"path": "intruder", "content": ""})),
        ("delete_sandbox", json!({})),
    ];
    for (tool, arguments) in attempts {
        match other.call(tool, sandbox.with(arguments)).await? {
            // It stops here, since a delete that worked would take the sandbox from the other checks.
            Ok(_) => {
                evidence.expect(false, format!("a second session's {tool} worked on {}", sandbox.claim.name()));
                return Ok(());
            }
            Err(error) => evidence.weigh(
                error.contains("is not found").then_some(true),
                format!("a second session's {tool}: {}", error.split(". ").next().unwrap_or_default()),
            ),
        }
    }
    owner.must("execute_command", sandbox.with(json!({"command": "true"}))).await?;
    evidence.expect(true, "its own session still runs a command in it");
    Ok(())
}

async fn fresh(scene: &Scene<'_>, evidence: &mut Evidence) -> Result<()> {
    let (deleted, next) = (scene.deleted().await?, scene.successor().await?);
    ensure!(!deleted.marked.is_empty(), "no folder of the first sandbox took a file");
    evidence.expect(
        next.pod.uid() != deleted.sandbox.pod.uid(),
        format!("the first was pod {}, the next is pod {}", deleted.sandbox.pod.name(), next.pod.name()),
    );
    for folder in &deleted.marked {
        let path = shell_quoted(&format!("{folder}/{}", deleted.marker));
        let command = format!("if [ -e {path} ]; then rm {path}; echo found; else echo absent; fi");
        let result =
            scene.other_session().await?.must("execute_command", next.with(json!({"command": command}))).await?;
        match result.text("/stdout").trim() {
            "absent" => {}
            "found" => evidence.expect(false, format!("a file left in {folder} is in the next sandbox")),
            _ => evidence.weigh(None, format!("{folder} could not be read")),
        }
    }
    evidence.expect(true, format!("a file was left in each of {}, and looked for", join(&deleted.marked)));
    Ok(())
}
