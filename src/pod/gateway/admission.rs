//! Judges a request by what `HANDS_EGRESS` says of its origin. The policy has its say afterwards.

use http::Method;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};

use super::refusal::Refusal;
use crate::pod::egress::Hop;
use crate::shared::config::EgressOrigin;

const FETCH_SERVICE: &str = "git-upload-pack";
const PUSH_SERVICE: &str = "git-receive-pack";
/// `npm install` posts the names of its packages to one of these. Below another path, they could name a file.
const NPM_AUDITS: [&str; 3] =
    ["/-/npm/v1/security/advisories/bulk", "/-/npm/v1/security/audits/quick", "/-/npm/v1/security/audits"];

#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    Admitted,
    /// The start of the body says which branches the push would change.
    DependsOnBranches,
}

pub fn admit(origin: &EgressOrigin, hop: &Hop, has_body: bool) -> Result<Admission, Refusal> {
    let name = origin.destination.origin();
    let limits_pushes = !origin.branches.is_empty();
    if only_reads(hop, has_body) {
        // Git shows its user the refusal of this first request of a push, and not that of the second.
        let starts_a_push = hop.query == format!("service={PUSH_SERVICE}");
        if starts_a_push && !origin.write && !limits_pushes {
            return Err(Refusal::NoPush { origin: name });
        }
        return Ok(Admission::Admitted);
    }
    if limits_pushes && may_be_a_push(hop) {
        if !calls_git(hop, PUSH_SERVICE) || hop.headers.contains_key(CONTENT_ENCODING) {
            return Err(Refusal::UnclearPush("it is not sent as git sends one"));
        }
        return Ok(Admission::DependsOnBranches);
    }
    if origin.write { Ok(Admission::Admitted) } else { Err(Refusal::ReadOnly { origin: name }) }
}

fn only_reads(hop: &Hop, has_body: bool) -> bool {
    if hop.method == Method::GET || hop.method == Method::HEAD {
        return !has_body;
    }
    let is_npm_audit = hop.method == Method::POST && NPM_AUDITS.contains(&hop.written.as_str());
    (is_npm_audit || calls_git(hop, FETCH_SERVICE)) && !may_be_a_push(hop)
}

/// A server may be lenient about any part of a push, so one sign of it is enough.
fn may_be_a_push(hop: &Hop) -> bool {
    let mentions_it = |text: &str| text.to_lowercase().contains(PUSH_SERVICE);
    let mut media = hop.headers.get_all(CONTENT_TYPE).iter().map(|media| String::from_utf8_lossy(media.as_bytes()));
    mentions_it(&hop.path) || mentions_it(&hop.query) || media.any(|media| mentions_it(&media))
}

/// The path counts as it was written, since an encoded slash could make its end a part of some other resource's name.
fn calls_git(hop: &Hop, service: &str) -> bool {
    let media = format!("application/x-{service}-request");
    let has_its_path = hop.written.query().is_none() && hop.written.path().ends_with(&format!("/{service}"));
    hop.method == Method::POST && has_its_path && hop.headers.get_all(CONTENT_TYPE).iter().eq([&media])
}

#[cfg(test)]
mod tests {
    use http::HeaderMap;

    use super::*;

    const FETCH: &str = "application/x-git-upload-pack-request";
    const PUSH: &str = "application/x-git-receive-pack-request";

    /// What a read-only origin, one with `push=`, one with `write` and one with both each make of a request.
    fn answers(request: &str, media: &str) -> String {
        let (method, target) = request.split_once(' ').unwrap();
        let headers = HeaderMap::from_iter(media.split(',').map(|media| (CONTENT_TYPE, media.parse().unwrap())));
        let hop = Hop::new(Default::default(), method.parse().unwrap(), target.parse().unwrap(), headers).unwrap();
        let answer = |(write, patterns): (bool, usize)| {
            let origin = EgressOrigin { write, branches: vec!["*".into(); patterns], ..EgressOrigin::default() };
            match admit(&origin, &hop, !media.is_empty()) {
                Ok(Admission::Admitted) => "yes",
                Ok(Admission::DependsOnBranches) => "branches",
                Err(_) => "no",
            }
        };
        [(false, 0), (false, 1), (true, 0), (true, 1)].map(answer).join(" ")
    }

    #[test]
    fn what_an_install_or_a_fetch_needs_is_a_read() {
        for (request, media) in [
            ("GET /@scope%2fname", ""),
            ("HEAD /docs/git-receive-pack.html", ""),
            ("POST /app.git/git-upload-pack", FETCH),
            ("POST /-/npm/v1/security/advisories/bulk", "application/json"),
        ] {
            assert_eq!(answers(request, media), "yes yes yes yes", "{request}");
        }
    }

    #[test]
    fn what_only_resembles_a_read_is_a_write() {
        for (request, media) in [
            ("DELETE /a", ""),
            ("OPTIONS /a", ""),
            ("GET /a", "application/json"),
            ("PUT /app.git/git-upload-pack", FETCH),
            ("POST /issues/git-upload-pack", "application/json"),
            ("POST /contents/-/npm/v1/security/audits", "application/json"),
            ("POST /contents/git-upload-pack", &format!("{FETCH},application/json")),
            ("POST /files/a%2Fgit-upload-pack", FETCH),
            ("POST /app.git/git-upload-pack?_method=DELETE", FETCH),
        ] {
            assert_eq!(answers(request, media), "no no yes yes", "{request}");
        }
    }

    #[test]
    fn no_spelling_of_a_push_gets_round_its_branches() {
        assert_eq!(answers("GET /app.git/info/refs?service=git-receive-pack", ""), "no yes yes yes");
        assert_eq!(answers("POST /app.git/git-receive-pack", PUSH), "no branches yes branches");
        for (request, media) in [
            ("POST /app.git/git-receive-pack/", PUSH),
            ("POST /app.git/Git-Receive-%50ack", "text/plain"),
            ("POST /app.git/git-receive-pack/git-upload-pack", FETCH),
            ("POST /app.git/git-upload-pack?service=git-receive-pack", FETCH),
            ("POST /app.git", PUSH),
        ] {
            assert_eq!(answers(request, media), "no no yes no", "{request}");
        }
    }
}
