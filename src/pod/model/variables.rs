//! The variables that lead an agent's SDK to the proxy. Each SDK reads others.

use super::provider::Provider;
use crate::pod::sandbox::Variables;
use crate::shared::agents::PLACEHOLDER_KEY;
use crate::shared::model_api::Api;

/// An agent gets the variables of those APIs that its provider has.
pub fn for_proxy(provider: &Provider, origin: &str) -> Variables {
    let mut variables = Variables::new();
    let mut set = |names: &[&str], value: &str| {
        variables.extend(names.iter().map(|name| (name.to_string(), value.to_owned())));
    };
    set(&["BH_MODEL"], &provider.model);
    if provider.has(Api::Messages) {
        set(&["ANTHROPIC_BASE_URL"], origin);
        set(&["ANTHROPIC_API_KEY"], PLACEHOLDER_KEY);
    }
    if provider.has(Api::Responses) {
        set(&["OPENAI_BASE_URL"], &format!("{origin}/v1"));
        set(&["OPENAI_API_KEY"], PLACEHOLDER_KEY);
    }
    if let Some(region) = provider.bedrock_region() {
        set(&["AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL"], origin);
        set(&["AWS_REGION", "AWS_DEFAULT_REGION"], region);
        // botocore sends no bearer token without TLS, so the placeholder is a pair of keys.
        set(&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], PLACEHOLDER_KEY);
    }
    variables
}
