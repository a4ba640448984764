//! Bedrock's inference profiles.

use serde_json::{Value, json};

use super::account::{Page, arn, partition};
use super::call::{Answer, Call, Refusal};

const MODEL: &str = "anthropic.claude-sonnet-5-5";

pub fn answer(call: &Call) -> Answer {
    let mut profiles = catalogue(&call.region).into_iter();
    if call.operation == "ListInferenceProfiles" {
        let kind = call.params["type"].as_str().unwrap_or("SYSTEM_DEFINED");
        let page = Page::of(profiles.filter(|profile| profile["type"] == kind), &call.params["nextToken"]);
        return Ok(json!({"inferenceProfileSummaries": page.items, "nextToken": page.next}));
    }
    let id = call.param("id");
    if id.starts_with("anthropic.") {
        return Err(Refusal::new(400, "ValidationException", "The provided inference profile identifier is invalid."));
    }
    profiles
        .find(|profile| profile["inferenceProfileId"] == id || profile["inferenceProfileArn"] == id)
        .ok_or_else(|| Refusal::new(404, "ResourceNotFoundException", "The inference profile was not found."))
}

fn catalogue(region: &str) -> Vec<Value> {
    let partition = partition(region);
    let profile = |kind: &str, id: &str, model_regions: &[&str]| {
        let resource = if kind == "APPLICATION" { "application-inference-profile" } else { "inference-profile" };
        let model_arn = |model_region| format!("arn:{partition}:bedrock:{model_region}::foundation-model/{MODEL}");
        json!({
            "inferenceProfileId": id,
            "inferenceProfileArn": arn("bedrock", region, &format!("{resource}/{id}")),
            "type": kind,
            "status": "ACTIVE",
            "models": model_regions.iter().map(|each| json!({"modelArn": model_arn(each)})).collect::<Value>(),
        })
    };
    let us_regions = ["us-east-1", "us-east-2", "us-west-2"];
    vec![
        profile("SYSTEM_DEFINED", &format!("us.{MODEL}"), &us_regions),
        profile("SYSTEM_DEFINED", &format!("global.{MODEL}"), &["", region]),
        profile("SYSTEM_DEFINED", "us.anthropic.claude-no-models", &[]),
        profile("APPLICATION", "teamapp01234", &us_regions),
    ]
}
