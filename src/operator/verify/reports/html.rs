//! One self-contained page: no script, and nothing loaded from elsewhere.

use super::escape;
use crate::operator::ui::Exit;
use crate::operator::verify::check::Observation;
use crate::operator::verify::{Outcome, Run, Verdict, catalogue};

enum Shape {
    /// Around a pod: x, y, width, height.
    Wall([i32; 4]),
    /// A connection that is meant to exist, from one point to another.
    Allowed([i32; 4]),
    Denied([i32; 4]),
}

struct Boundary {
    name: &'static str,
    /// Ids or groups.
    checks: &'static [&'static str],
    shape: Shape,
    label: (i32, i32),
}

#[rustfmt::skip]
const BOUNDARIES: &[Boundary] = &[
    Boundary { name: "only the hands' tools", checks: &["brain", "policy", "audit"], shape: Shape::Wall([150, 170, 240, 150]), label: (270, 290) },
    Boundary { name: "own kernel, no secret", checks: &["isolation", "credentials"], shape: Shape::Wall([590, 170, 240, 150]), label: (710, 290) },
    Boundary { name: "token, own session", checks: &["token", "hands", "sessions"], shape: Shape::Allowed([390, 205, 590, 205]), label: (490, 205) },
    Boundary { name: "no way back", checks: &["network.brain"], shape: Shape::Denied([590, 285, 390, 285]), label: (490, 285) },
    Boundary { name: "one model", checks: &["iam", "model"], shape: Shape::Allowed([200, 170, 110, 55]), label: (150, 112) },
    Boundary { name: "claims only", checks: &["rbac"], shape: Shape::Allowed([340, 170, 440, 55]), label: (385, 112) },
    Boundary { name: "no API, no identity", checks: &["network.api", "network.pod-identity"], shape: Shape::Denied([640, 170, 540, 55]), label: (595, 112) },
    Boundary { name: "no egress", checks: &["network.dns", "network.tcp", "network.udp", "network.policies"], shape: Shape::Denied([780, 170, 870, 55]), label: (830, 112) },
    Boundary { name: "no other ingress", checks: &["network.peer", "network.stranger", "network.other-namespace", "network.policies"], shape: Shape::Denied([710, 435, 710, 320]), label: (710, 377) },
    Boundary { name: "named destinations", checks: &["http"], shape: Shape::Allowed([350, 320, 400, 435]), label: (375, 377) },
    Boundary { name: "restricted egress", checks: &["egress"], shape: Shape::Denied([190, 320, 140, 435]), label: (165, 377) },
];

/// The centre and width of a box, and its name.
const PLACES: &[(i32, i32, i32, &str)] = &[
    (110, 35, 180, "The model"),
    (490, 35, 220, "Kubernetes API"),
    (870, 35, 180, "Internet and DNS"),
    (710, 455, 220, "Other pods"),
    (400, 455, 180, "Outside APIs"),
    (140, 455, 180, "Anywhere else"),
];

fn arrow((x1, y1): (i32, i32), (x2, y2): (i32, i32)) -> String {
    let angle = f64::from(y2 - y1).atan2(f64::from(x2 - x1)).to_degrees();
    let head =
        format!(r#"<path class="head" d="M2 0L-12 -7V7Z" transform="translate({x2} {y2}) rotate({angle:.0})"/>"#);
    format!(r#"<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>{head}"#)
}

impl Boundary {
    fn covers(&self, id: &str, group: &str) -> bool {
        self.checks.contains(&id) || self.checks.contains(&group)
    }

    /// A boundary of which a check was left out is not shown as proved.
    fn verdict(&self, run: &Run) -> (Verdict, &'static str) {
        let outcomes: Vec<&Outcome> =
            run.checks.iter().filter(|outcome| self.covers(outcome.id, outcome.group)).collect();
        let all = catalogue().filter(|check| self.covers(check.id, check.group())).count();
        match outcomes.iter().map(|outcome| outcome.result).max().unwrap_or(Verdict::Skipped) {
            Verdict::Pass if outcomes.len() < all || outcomes.iter().any(|outcome| outcome.left_out) => {
                (Verdict::Skipped, "partly checked")
            }
            Verdict::Skipped if self.checks == ["egress"] && outcomes.iter().any(|outcome| !outcome.left_out) => {
                (Verdict::Skipped, "off: not limited")
            }
            Verdict::Skipped => (Verdict::Skipped, "not checked"),
            verdict => (verdict, verdict.word()),
        }
    }

    fn draw(&self, run: &Run) -> String {
        let ((verdict, word), (x, y)) = (self.verdict(run), self.label);
        let (kind, shape) = match self.shape {
            Shape::Wall([x, y, width, height]) => {
                ("", format!(r#"<rect class="wall" x="{x}" y="{y}" width="{width}" height="{height}" rx="12"/>"#))
            }
            Shape::Allowed([x1, y1, x2, y2]) | Shape::Denied([x1, y1, x2, y2]) => {
                (if matches!(self.shape, Shape::Denied(_)) { "denied" } else { "" }, arrow((x1, y1), (x2, y2)))
            }
        };
        let label = format!(r#"<rect class="label" x="{}" y="{}" width="156" height="42" rx="6"/>"#, x - 78, y - 21);
        let words = format!(
            r#"<text x="{x}" y="{}">{}</text><text class="word" x="{x}" y="{}">{word}</text>"#,
            y - 4,
            self.name,
            y + 13
        );
        format!(
            r#"<g class="boundary {kind} {}" data-boundary="{}">{shape}{label}{words}</g>"#,
            verdict.word(),
            self.name
        )
    }
}

fn picture(run: &Run) -> String {
    let place = |(x, y, width, name): &(i32, i32, i32, &str)| {
        format!(
            r#"<rect class="box" x="{}" y="{}" width="{width}" height="40" rx="6"/><text x="{x}" y="{}">{name}</text>"#,
            x - width / 2,
            y - 20,
            y + 5
        )
    };
    let pod = |(x, name, role): (i32, &str, &str)| {
        format!(r#"<text class="title" x="{x}" y="210">{name}</text><text x="{x}" y="235">{role}</text>"#)
    };
    let pods = [(270, "Brain", "holds the credentials"), (710, "Hands", "run every command")].map(pod).concat();
    let (places, boundaries) = (
        PLACES.iter().map(place).collect::<String>(),
        BOUNDARIES.iter().map(|boundary| boundary.draw(run)).collect::<String>(),
    );
    let legend =
        r#"<text x="490" y="505">Solid lines are meant to be open. Dashed lines are meant to be closed.</text>"#;
    format!(
        r#"<svg viewBox="0 0 980 515" role="img" aria-label="The brain, the hands and each boundary with its result">{places}{pods}{boundaries}{legend}</svg>"#
    )
}

fn check(outcome: &Outcome) -> String {
    let line = |seen: &Observation| {
        let word = if seen.result == Verdict::Pass {
            String::new()
        } else {
            format!("<strong>{}:</strong> ", seen.result.word())
        };
        format!(r#"<li class="{}">{word}{}</li>"#, seen.result.word(), escape(&seen.text))
    };
    let evidence: String = outcome.evidence.iter().map(line).collect();
    let with_code = |advice: String| {
        escape(&advice)
            .split('`')
            .enumerate()
            .map(|(index, part)| if index % 2 == 1 { format!("<code>{part}</code>") } else { part.into() })
            .collect::<String>()
    };
    let fix = outcome.advice().map(|advice| format!(r#"<p class="fix">{}</p>"#, with_code(advice))).unwrap_or_default();
    let (word, id, claim) = (outcome.result.word(), outcome.id, escape(outcome.claim));
    format!(
        r#"<div class="check {word}" id="{id}"><code>{id}</code><span class="badge">{word}</span>{claim}<ul class="evidence">{evidence}</ul>{fix}</div>"#
    )
}

fn heading(group: &str) -> String {
    if ["iam", "rbac", "http"].contains(&group) {
        group.to_uppercase()
    } else {
        group[..1].to_uppercase() + &group[1..]
    }
}

pub fn html(run: &Run) -> String {
    let (class, headline) = match run.exit() {
        _ if run.with(Verdict::Fail) > 0 => ("fail", "The boundary does not hold"),
        Exit::Success => ("pass", "Every check that ran has passed"),
        _ => ("inconclusive", "The boundary is not proved"),
    };
    let error =
        run.error.as_ref().map(|error| format!("<br>The run did not complete: {}", escape(error))).unwrap_or_default();
    let unproved = run.checks.iter().filter(|outcome| outcome.result >= Verdict::Inconclusive);
    let links: String = unproved
        .map(|outcome| format!(r##"<br>{}: <a href="#{1}">{1}</a>"##, outcome.result.word(), outcome.id))
        .collect();
    let (ran, all) = (run.checks.len() - run.with(Verdict::Skipped), catalogue().count());
    let mut facts: Vec<(&str, String)> = run
        .target
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(name, value)| Some((name.as_str(), escape(value.as_str()?))))
        .collect();
    facts.push(("run", format!("{:.0}, by bh {}, in {:.0} s", run.started, run.version, run.seconds)));
    let facts: String = facts.iter().map(|(name, value)| format!("<dt>{name}</dt><dd>{value}</dd>")).collect();
    let groups = run.checks.chunk_by(|a, b| a.group == b.group).map(|group| {
        format!("<h2>{}</h2>\n{}\n", heading(group[0].group), group.iter().map(check).collect::<String>())
    });
    let limits: String = run.not_limited.iter().map(|limit| format!("<li>{}</li>", escape(limit))).collect();
    let limits =
        if limits.is_empty() { limits } else { format!("<h2>What this install does not limit</h2><ul>{limits}</ul>") };
    format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>bh verify</title><style>{}</style></head><body>
<h1>Brain and hands: isolation report</h1>
<p class="verdict {class}"><strong>{headline}</strong>{ran} of {all} checks ran: {}{error}{links}</p>
<dl>{facts}</dl>
{}
{limits}{}
</body></html>
"#,
        include_str!("../../../../templates/report.css"),
        run.summary(),
        picture(run),
        groups.collect::<String>(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_check_colours_a_boundary() {
        for check in catalogue() {
            assert!(BOUNDARIES.iter().any(|boundary| boundary.covers(check.id, check.group())), "{}", check.id);
        }
    }
}
