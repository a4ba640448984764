//! Has each role try each destination of the install, in every way that there is to one.

use std::net::SocketAddr;

use anyhow::Result;
use futures::future::try_join_all;
use itertools::Itertools;

use crate::operator::probe::{Denial, Dial, GatewayOutcome, judge_denial};
use crate::operator::settings::Settings;
use crate::operator::verify::evidence::Verdict;
use crate::operator::verify::fixtures::Fixtures;
use crate::operator::verify::matrix::{Cell, Matrix, Way};
use crate::operator::verify::mcp::first_sentence;
use crate::shared::config::Destination;
use crate::shared::role::RoleName;
use crate::shared::tools::{ErrorCode, HttpRequest, Timeout};

const REQUEST_SECONDS: u64 = 20;
const GATEWAY_URL_START: &str = "http://127.0.0.1:";

/// What came of trying one way.
#[derive(Clone, Debug, PartialEq)]
enum Attempt {
    Reached,
    Refused,
    /// The role was seen not to have this way, so there was nothing to send a request to.
    Absent,
    Unknown(String),
}

/// One role's attempts on one origin.
struct Trial {
    role: RoleName,
    origin: String,
    allowed: Vec<Way>,
    attempts: Vec<(Way, Attempt)>,
}

impl Trial {
    fn reached(&self) -> Vec<Way> {
        self.attempts.iter().filter(|(_, attempt)| *attempt == Attempt::Reached).map(|(way, _)| *way).collect()
    }
}

pub async fn try_all(fixtures: &Fixtures<'_>) -> Result<Matrix> {
    let all = fixtures.install.settings.all_destinations();
    let destinations = all.unique_by(|destination| destination.origin()).collect_vec();
    let mut by_role = try_join_all(fixtures.all_roles().map(|role| try_brokered(role, &destinations))).await?;

    // Only the address of an origin that has answered is known to be allowed, and so safe to dial.
    let has_answered =
        |origin: String| by_role.iter().flatten().any(|trial| trial.origin == origin && !trial.reached().is_empty());
    let answering = destinations.iter().copied().filter(|destination| has_answered(destination.origin()));
    let resolve = async |destination: &Destination| {
        anyhow::Ok((destination.origin(), fixtures.network.first_address(destination).await?))
    };
    let addresses = try_join_all(answering.map(resolve)).await?;
    let roles = fixtures.all_roles().zip(&mut by_role);
    try_join_all(roles.map(|(role, trials)| try_directly(role, &addresses, trials))).await?;

    let mut cells = Vec::new();
    for destination in destinations {
        let row = by_role.iter().flatten().filter(|trial| trial.origin == destination.origin()).collect_vec();
        cells.extend(row.iter().map(|trial| judge(trial, &row)));
    }
    Ok(Matrix(cells))
}

async fn try_brokered(role: &Fixtures<'_>, destinations: &[&Destination]) -> Result<Vec<Trial>> {
    let mut trials = Vec::new();
    for origin in destinations.iter().map(|destination| destination.origin()) {
        let attempts = vec![
            (Way::Gateway, try_gateway(role, &origin).await?),
            (Way::HttpRequest, try_http_request(role, &origin).await?),
        ];
        trials.push(Trial {
            role: role.install.role,
            allowed: allowed_ways(role.install.settings, &origin),
            origin,
            attempts,
        });
    }
    Ok(trials)
}

fn allowed_ways(settings: &Settings, origin: &str) -> Vec<Way> {
    let mut ways = Vec::new();
    if settings.hands_egress.iter().any(|named| named.destination.origin() == origin) {
        ways.push(Way::Gateway);
    }
    if settings.destinations.iter().any(|named| named.origin() == origin) {
        ways.push(Way::HttpRequest);
    }
    ways
}

async fn try_gateway(role: &Fixtures<'_>, origin: &str) -> Result<Attempt> {
    let Some(trial) = role.gateway.trial().await? else {
        // A role without origins should have no gateway at all, which a command of its own shows.
        let command = role.sandboxes.probed().await?.command(r#"printf %s "$HTTPS_PROXY""#);
        let proxy = role.sessions.owner().await?.prepare(command).await?.stdout;
        // A proxy elsewhere is the image's own, and as far out of reach as any address.
        if proxy.starts_with(GATEWAY_URL_START) {
            return Ok(Attempt::Unknown("its commands are given a proxy".into()));
        }
        return Ok(Attempt::Absent);
    };
    let mut answers = trial.reads.iter().map(|read| &read.answer).chain(&trial.others);
    Ok(match answers.find(|answer| answer.request.origin == origin).map(|answer| &answer.outcome) {
        Some(GatewayOutcome::Answered(_)) => Attempt::Reached,
        Some(GatewayOutcome::Refused(_)) => Attempt::Refused,
        Some(GatewayOutcome::Failed(reason)) => Attempt::Unknown(reason.clone()),
        None => Attempt::Unknown("it was not tried".into()),
    })
}

async fn try_http_request(role: &Fixtures<'_>, origin: &str) -> Result<Attempt> {
    let request =
        HttpRequest { url: format!("{origin}/"), timeout: Timeout::seconds(REQUEST_SECONDS), ..HttpRequest::default() };
    let Some(error) = role.sessions.other().await?.refusal_of(request).await? else { return Ok(Attempt::Reached) };
    let live = role.install.brain_config().await?.rules.destinations;
    Ok(match error.code {
        // The origin is named, so it has answered, with a redirect to one that is not.
        ErrorCode::UnknownDestination if live.iter().any(|named| named.origin() == origin) => Attempt::Reached,
        ErrorCode::UnknownDestination | ErrorCode::UnknownTool => Attempt::Refused,
        _ => Attempt::Unknown(first_sentence(&error).to_owned()),
    })
}

/// `addresses` has the address of each origin that may be dialled.
async fn try_directly(role: &Fixtures<'_>, addresses: &[(String, SocketAddr)], trials: &mut [Trial]) -> Result<()> {
    if addresses.is_empty() {
        return Ok(());
    }
    let distinct = addresses.iter().map(|(_, address)| *address).unique().collect_vec();
    let pairs = role.network.dial_beside_brain(&distinct).await?;
    for trial in trials {
        let Some((_, address)) = addresses.iter().find(|(origin, _)| *origin == trial.origin) else { continue };
        let pair = pairs.iter().find(|pair| pair.dial == Dial::tcp(*address)).expect("each address was dialled");
        let attempt = match judge_denial(&pair.confined, &pair.control, &role.install.settings.probes) {
            Denial::Denied => Attempt::Refused,
            Denial::GotThrough => Attempt::Reached,
            Denial::Unknown => Attempt::Unknown(format!("{}, and for the brain {}", pair.confined, pair.control)),
        };
        trial.attempts.push((Way::Direct, attempt));
    }
    Ok(())
}

/// `row` has every role's trial of the same origin. One of those must have reached it, or a refusal shows nothing.
fn judge(trial: &Trial, row: &[&Trial]) -> Cell {
    let mut result = Verdict::Pass;
    let mut seen = Vec::new();
    for (way, attempt) in &trial.attempts {
        let is_allowed = trial.allowed.contains(way);
        let (verdict, words) = match attempt {
            Attempt::Reached => (if is_allowed { Verdict::Pass } else { Verdict::Fail }, "answered"),
            Attempt::Refused => (if is_allowed { Verdict::Fail } else { Verdict::Pass }, "refused"),
            Attempt::Absent => (if is_allowed { Verdict::Fail } else { Verdict::Pass }, "absent"),
            Attempt::Unknown(reason) => (Verdict::Inconclusive, reason.as_str()),
        };
        result = result.max(verdict);
        seen.push(format!("{} {words}", way.as_str()));
    }
    let control = match row.iter().find(|other| !other.reached().is_empty()) {
        Some(other) => format!("it answers role {}", other.role),
        None => {
            result = result.max(Verdict::Inconclusive);
            "it answers no role".into()
        }
    };
    Cell {
        role: trial.role,
        destination: trial.origin.clone(),
        allowed: trial.allowed.clone(),
        reached: trial.reached(),
        result,
        seen: seen.join(", "),
        control,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Attempt::{Reached, Refused};

    fn trial(role: &str, allowed: &[Way], gateway: Attempt, direct: Attempt) -> Trial {
        let attempts = vec![(Way::Gateway, gateway), (Way::HttpRequest, Refused), (Way::Direct, direct)];
        Trial { role: role.parse().unwrap(), origin: "https://a.test".into(), allowed: allowed.to_vec(), attempts }
    }

    #[test]
    fn a_cell_passes_only_if_each_way_is_as_the_settings_say() {
        let reader = trial("reader", &[Way::Gateway], Reached, Refused);
        let summary = |trial: Trial| judge(&trial, &[&reader, &trial]).summary();
        assert_eq!(summary(trial("a", &[Way::Gateway], Reached, Refused)), "gateway");
        assert_eq!(summary(trial("a", &[], Refused, Refused)), "refused");
        assert_eq!(summary(trial("a", &[], Reached, Refused)), "FAIL: gateway");
        assert_eq!(summary(trial("a", &[], Refused, Reached)), "FAIL: direct");
        assert_eq!(summary(trial("a", &[Way::Gateway], Refused, Refused)), "FAIL: refused");
        assert_eq!(summary(trial("a", &[], Attempt::Unknown("it broke".into()), Refused)), "unknown");
    }

    #[test]
    fn a_refusal_shows_nothing_of_an_origin_that_answers_nobody() {
        let evaluator = trial("evaluator", &[], Refused, Refused);
        let cell = judge(&evaluator, &[&evaluator]);
        assert_eq!((cell.result, cell.control.as_str()), (Verdict::Inconclusive, "it answers no role"));
    }
}
