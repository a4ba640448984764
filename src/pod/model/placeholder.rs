//! Tries the placeholder at the provider, as an agent could if it got out of its sandbox.

use std::collections::BTreeMap;

use anyhow::Result;
use http::HeaderMap;
use serde_json::json;

use super::login::Login;
use super::provider::Provider;
use crate::pod::egress::{Broker, whole_body};
use crate::shared::agents::PLACEHOLDER_KEY;
use crate::shared::model_api::Api;

/// The status of a call in each of the provider's APIs. No call has a message, so none costs anything.
pub async fn try_placeholder(provider: &Provider, broker: &Broker) -> Result<BTreeMap<Api, u16>> {
    let mut statuses = BTreeMap::new();
    for api in provider.apis() {
        let body = if api.is_bedrocks() { json!({}) } else { json!({"model": provider.model}) };
        let mut request = provider.request(api, &HeaderMap::new(), body.to_string().into())?;
        let login =
            if api == Api::Messages { Login::anthropic(PLACEHOLDER_KEY) } else { Login::bearer(PLACEHOLDER_KEY) };
        login?.add_to(&mut request)?;
        let response = broker.send_as_it_is(provider.destination(), request.map(whole_body)).await?;
        statuses.insert(api, response.status().as_u16());
    }
    Ok(statuses)
}
