//! Draws the brain, the hands and each boundary between them, coloured by its checks.

use maud::{Markup, html};

use crate::operator::verify::check::Check;
use crate::operator::verify::checks::catalogue;
use crate::operator::verify::evidence::Verdict;
use crate::operator::verify::run::{Outcome, Run};

const WALL_WIDTH: i32 = 240;
const WALL_HEIGHT: i32 = 150;
const LABEL_WIDTH: i32 = 156;
const LABEL_HEIGHT: i32 = 42;
const PLACE_HEIGHT: i32 = 40;
/// The group whose checks skip themselves when the install leaves their boundary open.
const OPT_IN_GROUP: &str = "egress";

#[derive(Clone, Copy)]
struct Point {
    x: i32,
    y: i32,
}

const fn at(x: i32, y: i32) -> Point {
    Point { x, y }
}

enum Shape {
    /// The wall around a pod.
    Wall { top_left: Point },
    /// A connection that is meant to be open.
    Allowed { from: Point, to: Point },
    /// A connection that is meant to be closed.
    Denied { from: Point, to: Point },
}

struct Boundary {
    name: &'static str,
    /// The ids or groups of the checks that prove it.
    checks: &'static [&'static str],
    shape: Shape,
    label: Point,
}

/// Something outside the two pods, drawn as a box.
struct Place {
    name: &'static str,
    centre: Point,
    width: i32,
}

/// What the checks showed of a boundary.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Status {
    Proved,
    /// Its checks pass, and name something that is open.
    Limited,
    /// The install does not ask for it.
    Off,
    Failed,
    Inconclusive,
    PartlyChecked,
    NotChecked,
}

impl Status {
    fn colour(self) -> &'static str {
        match self {
            Self::Proved => "pass",
            Self::Limited | Self::Off => "limit",
            Self::Failed => "fail",
            Self::Inconclusive => "inconclusive",
            Self::PartlyChecked | Self::NotChecked => "skipped",
        }
    }

    fn caption(self, shape: &Shape) -> &'static str {
        match (self, shape) {
            (Self::Proved, _) => "pass",
            (Self::Limited, Shape::Denied { .. }) => "open: a limit",
            (Self::Limited, _) => "pass, with limits",
            (Self::Off, _) => "off, and so open",
            (Self::Failed, _) => "fail",
            (Self::Inconclusive, _) => "inconclusive",
            (Self::PartlyChecked, _) => "partly checked",
            (Self::NotChecked, _) => "not checked",
        }
    }

    /// A connection is drawn as closed only if it was seen to be.
    fn line(self, shape: &Shape) -> &'static str {
        match (self, shape) {
            (_, Shape::Wall { .. } | Shape::Allowed { .. }) | (Self::Limited | Self::Off | Self::Failed, _) => "solid",
            (Self::Proved, _) => "closed",
            (Self::Inconclusive | Self::PartlyChecked | Self::NotChecked, _) => "unknown",
        }
    }
}

const BOUNDARIES: &[Boundary] = &[
    Boundary {
        name: "only the hands' tools",
        checks: &["brain", "policy", "audit"],
        shape: Shape::Wall { top_left: at(150, 170) },
        label: at(270, 290),
    },
    Boundary {
        name: "confined, no secret",
        checks: &["isolation", "limits", "credentials"],
        shape: Shape::Wall { top_left: at(590, 170) },
        label: at(710, 290),
    },
    Boundary {
        name: "token, own session",
        checks: &["token", "hands", "sessions", "roles.current", "roles.sandboxes"],
        shape: Shape::Allowed { from: at(390, 205), to: at(590, 205) },
        label: at(490, 205),
    },
    Boundary {
        name: "no way back",
        checks: &["network.brain"],
        shape: Shape::Denied { from: at(590, 285), to: at(390, 285) },
        label: at(490, 285),
    },
    Boundary {
        name: "one model",
        checks: &["iam", "model"],
        shape: Shape::Allowed { from: at(200, 170), to: at(110, 55) },
        label: at(150, 112),
    },
    Boundary {
        name: "claims only",
        checks: &["rbac", "runs"],
        shape: Shape::Allowed { from: at(340, 170), to: at(440, 55) },
        label: at(385, 112),
    },
    Boundary {
        name: "no API, no identity",
        checks: &["network.api", "network.pod-identity"],
        shape: Shape::Denied { from: at(640, 170), to: at(540, 55) },
        label: at(595, 112),
    },
    Boundary {
        name: "no egress",
        checks: &["network.dns", "network.tcp", "network.udp", "network.policies"],
        shape: Shape::Denied { from: at(780, 170), to: at(870, 55) },
        label: at(830, 112),
    },
    Boundary {
        name: "no other ingress",
        checks: &["network.peer", "network.stranger", "network.other-namespace", "network.policies"],
        shape: Shape::Denied { from: at(710, 435), to: at(710, 320) },
        label: at(710, 377),
    },
    Boundary {
        name: "own node",
        checks: &["network.node"],
        shape: Shape::Denied { from: at(815, 320), to: at(905, 435) },
        label: at(885, 377),
    },
    Boundary {
        name: "named destinations",
        checks: &["http", "gateway", "roles.destinations", "mcp", "agents"],
        shape: Shape::Allowed { from: at(350, 320), to: at(400, 435) },
        label: at(375, 377),
    },
    Boundary {
        name: "restricted egress",
        checks: &[OPT_IN_GROUP],
        shape: Shape::Denied { from: at(190, 320), to: at(140, 435) },
        label: at(165, 377),
    },
];

const PLACES: &[Place] = &[
    Place { name: "The model", centre: at(110, 35), width: 180 },
    Place { name: "Kubernetes API", centre: at(490, 35), width: 220 },
    Place { name: "Internet and DNS", centre: at(870, 35), width: 180 },
    Place { name: "Other pods", centre: at(710, 455), width: 220 },
    Place { name: "The hands' node", centre: at(905, 455), width: 140 },
    Place { name: "Outside APIs", centre: at(400, 455), width: 180 },
    Place { name: "Anywhere else", centre: at(140, 455), width: 180 },
];

pub(super) fn diagram(run: &Run) -> Markup {
    html! {
        svg viewBox="0 0 980 515" role="img" aria-label="The brain, the hands and each boundary with its result" {
            @for place in PLACES { (place.draw()) }
            text.title x="270" y="210" { "Brain" }
            text x="270" y="235" { "holds the credentials" }
            text.title x="710" y="210" { "Hands" }
            text x="710" y="235" { "run every command" }
            @for boundary in BOUNDARIES { (boundary.draw(run)) }
            text x="490" y="505" { "A solid arrow is open. A dashed one was seen to be closed. Of a dotted one, that is not known." }
        }
    }
}

impl Place {
    fn draw(&self) -> Markup {
        html! {
            (centred_box("box", self.centre, self.width, PLACE_HEIGHT))
            text x=(self.centre.x) y=(self.centre.y + 5) { (self.name) }
        }
    }
}

impl Boundary {
    fn covers(&self, check: &Check) -> bool {
        self.checks.iter().any(|name| check.is_named(name))
    }

    /// A boundary takes the verdict of its worst check, but is not shown as proved if any was left out.
    fn status(&self, run: &Run) -> Status {
        let outcomes: Vec<&Outcome> = run.outcomes.iter().filter(|outcome| self.covers(outcome.check)).collect();
        let worst = outcomes.iter().map(|outcome| outcome.verdict()).max().unwrap_or(Verdict::Skipped);
        let requested = outcomes.iter().filter(|outcome| !outcome.left_out).count();
        let needed = catalogue().filter(|check| self.covers(check)).count();
        let has_limits = outcomes.iter().any(|outcome| outcome.evidence.limits().next().is_some());
        match worst {
            Verdict::Fail => Status::Failed,
            Verdict::Inconclusive => Status::Inconclusive,
            Verdict::Pass if requested < needed => Status::PartlyChecked,
            Verdict::Pass if has_limits => Status::Limited,
            Verdict::Pass => Status::Proved,
            Verdict::Skipped if self.checks == [OPT_IN_GROUP] && requested > 0 => Status::Off,
            Verdict::Skipped => Status::NotChecked,
        }
    }

    fn draw(&self, run: &Run) -> Markup {
        let status = self.status(run);
        let Point { x, y } = self.label;
        html! {
            g.boundary.(status.line(&self.shape)).(status.colour()) data-boundary=(self.name) {
                (self.shape.draw())
                (centred_box("label", self.label, LABEL_WIDTH, LABEL_HEIGHT))
                text x=(x) y=(y - 4) { (self.name) }
                text.word x=(x) y=(y + 13) { (status.caption(&self.shape)) }
            }
        }
    }
}

impl Shape {
    fn draw(&self) -> Markup {
        match *self {
            Self::Wall { top_left } => html! {
                rect.wall x=(top_left.x) y=(top_left.y) width=(WALL_WIDTH) height=(WALL_HEIGHT) rx="12" {}
            },
            Self::Allowed { from, to } | Self::Denied { from, to } => arrow(from, to),
        }
    }
}

fn arrow(from: Point, to: Point) -> Markup {
    let degrees = f64::from(to.y - from.y).atan2(f64::from(to.x - from.x)).to_degrees();
    let placement = format!("translate({} {}) rotate({degrees:.0})", to.x, to.y);
    html! {
        line x1=(from.x) y1=(from.y) x2=(to.x) y2=(to.y) {}
        path.head d="M2 0L-12 -7V7Z" transform=(placement) {}
    }
}

fn centred_box(class: &str, centre: Point, width: i32, height: i32) -> Markup {
    html! {
        rect class=(class) x=(centre.x - width / 2) y=(centre.y - height / 2) width=(width) height=(height) rx="6" {}
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Fail, Inconclusive, Pass, Skipped};
    use super::*;
    use crate::operator::verify::testing::outcome;

    fn boundary(name: &str) -> &'static Boundary {
        BOUNDARIES.iter().find(|known| known.name == name).unwrap()
    }

    fn status(name: &str, outcomes: Vec<Outcome>) -> Status {
        boundary(name).status(&Run { outcomes, ..Run::start() })
    }

    fn with(id: &str, verdict: Verdict) -> Outcome {
        outcome(id, &[(verdict, "")])
    }

    #[test]
    fn every_check_colours_a_boundary() {
        for check in catalogue() {
            assert!(BOUNDARIES.iter().any(|boundary| boundary.covers(check)), "{}", check.id);
        }
    }

    #[test]
    fn a_run_in_which_all_passes_proves_every_boundary() {
        for boundary in BOUNDARIES {
            let outcomes = catalogue().map(|check| with(check.id, Pass)).collect();
            assert_eq!(status(boundary.name, outcomes), Status::Proved, "{}", boundary.name);
        }
    }

    #[test]
    fn a_boundary_takes_the_verdict_of_its_worst_check() {
        let rbac = |verdict| status("claims only", vec![with("rbac.questions", Pass), with("rbac.rules", verdict)]);
        assert_eq!(rbac(Fail), Status::Failed);
        assert_eq!(rbac(Inconclusive), Status::Inconclusive);
    }

    #[test]
    fn a_boundary_is_not_proved_by_some_of_its_checks() {
        let left_out = Outcome { left_out: true, ..with("rbac.rules", Skipped) };
        assert_eq!(status("claims only", vec![with("rbac.questions", Pass), left_out]), Status::PartlyChecked);
        assert_eq!(status("claims only", vec![with("rbac.questions", Pass)]), Status::PartlyChecked);
        assert_eq!(status("claims only", vec![]), Status::NotChecked);
    }

    #[test]
    fn open_egress_is_told_from_egress_that_was_not_checked() {
        let left_out = Outcome { left_out: true, ..with("egress.brain", Skipped) };
        assert_eq!(status("restricted egress", vec![with("egress.brain", Skipped)]), Status::Off);
        assert_eq!(status("restricted egress", vec![left_out]), Status::NotChecked);
    }

    #[test]
    fn a_connection_is_drawn_as_closed_only_if_it_was_seen_to_be() {
        let line = |name, outcome| status(name, vec![outcome]).line(&boundary(name).shape);
        let mut open_node = with("network.node", Pass);
        open_node.evidence.limit("the kubelet answers");
        assert_eq!(line("own node", with("network.node", Pass)), "closed");
        assert_eq!(line("own node", open_node), "solid");
        assert_eq!(line("own node", with("network.node", Fail)), "solid");
        assert_eq!(line("own node", with("network.node", Inconclusive)), "unknown");
        assert_eq!(line("restricted egress", with("egress.brain", Skipped)), "solid");
    }
}
