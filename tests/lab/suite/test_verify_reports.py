"""The terminal table, JSON, JUnit and the HTML page."""

import shlex
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness.admin import HANDS, Admin, add, hands_image_with_python, replace, token_of
from harness.browser import Browser
from harness.verdicts import Report, verify
from standins.control import Rule

pytestmark = pytest.mark.xdist_group("verify-3")

MARKUP = """]]></li></failure><script>document.title='owned'</script><img src="x.png"> &amp;"""
CONTROLS = "\x1b[2J\x07\u202e"
GREEN, RED, AMBER, GREY = "rgb(26, 127, 55)", "rgb(207, 34, 46)", "rgb(154, 103, 0)", "rgb(110, 119, 129)"
ELEMENTS = {"pass": "system-out", "fail": "failure", "inconclusive": "error", "skipped": "skipped"}


@dataclass
class Reports:
    json: Report
    junit: Path
    html: Path


def reports(install, name, *arguments):
    junit, html = install.folder / f"{name}.xml", install.folder / f"{name}.html"
    return Reports(verify(install, "--junit", str(junit), "--html", str(html), *arguments), junit, html)


@pytest.fixture(scope="module")
def passing(healthy):
    made = reports(healthy, "passing", "--with-model")
    assert made.json.result.code == 0, str(made.json)
    return made


@pytest.fixture(scope="module")
def hostile_install(new_shared_install):
    """Its hands write markup and the token wherever verify looks."""
    install = new_shared_install()
    install.bh("setup")
    token = token_of(install)
    image = hands_image_with_python(f"printf %s {shlex.quote(MARKUP + CONTROLS + token)} >&2; exit 1")
    Admin(install, ExitStack()).edit_template(
        replace(f"{HANDS}/image", image), add(f"{HANDS}/env/-", {"name": "AWS_<b>", "value": token})
    )
    return install


@pytest.fixture(scope="module")
def failing(hostile_install):
    selection = (
        "--only",
        "isolation.kernel,token.exposure,credentials.variables,rbac,iam",
        "--skip",
        "iam.trust",
    )
    made = reports(hostile_install, "failing", *selection)
    assert {check["result"] for check in made.json.checks.values()} == set(ELEMENTS), str(made.json)
    made.json.result.expect(1)
    return made


@pytest.fixture(params=["passing", "failing"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


def colours(browser):
    stroke = "getComputedStyle(it.querySelector('line, .wall')).stroke"
    return dict(browser.each("[data-boundary]", f"[it.dataset.boundary, {stroke}]"))


def test_json_gives_each_check_a_claim_evidence_and_a_fix(either):
    checks = either.json.checks.values()
    assert all(check["claim"] and check["evidence"] and check["fix"] for check in checks)
    results = [check["result"] for check in checks]
    assert either.json.result.json["summary"] == {result: results.count(result) for result in ELEMENTS}


def test_junit_agrees_with_json(either):
    suite = ElementTree.parse(either.junit).find("testsuite")
    expected = {name: [ELEMENTS[check["result"]]] for name, check in either.json.checks.items()}
    assert {case.get("name"): [child.tag for child in case] for case in suite} == expected
    summary = either.json.result.json["summary"]
    counts = [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")]
    assert counts == [len(expected), summary["fail"], summary["inconclusive"], summary["skipped"]]


def test_the_page_shows_each_result_with_its_evidence(browser, either):
    browser.open(either.html)
    shown = browser.each(
        ".check", "[it.id, it.querySelector('.badge').innerText, it.querySelectorAll('li').length]"
    )
    checks = either.json.checks.items()
    assert sorted(shown) == sorted([name, check["result"], len(check["evidence"])] for name, check in checks)


def test_the_page_loads_nothing_else(browser, either):
    browser.open(either.html)
    assert [sent["request"]["url"] for sent in browser.seen("Network.requestWillBeSent")] == [
        either.html.as_uri()
    ]
    assert browser.seen("Log.entryAdded") == []
    assert browser.each("script, link, img, iframe, [src], [href]:not([href^='#'])", "it.outerHTML") == []


def test_proved_boundaries_are_green(browser, passing):
    browser.open(passing.html)
    drawn = colours(browser)
    # These stand for checks that apply only where they are configured.
    for optional in "named destinations", "restricted egress":
        drawn.pop(optional, None)
    assert len(drawn) >= 9
    assert set(drawn.values()) == {GREEN}


def test_a_boundary_takes_the_colour_of_its_worst_check(browser, failing):
    browser.open(failing.html)
    drawn = colours(browser)
    assert drawn["own kernel, no secret"] == drawn["token, own session"] == RED
    assert drawn["claims only"] == GREEN
    assert drawn["one model"] == drawn["no egress"] == GREY
    assert "does not hold" in browser.each(".verdict", "it.innerText")[0]


def test_an_unproved_boundary_is_amber(browser, hostile_install):
    browser.open(reports(hostile_install, "unproved", "--only", "isolation.kernel").html)
    assert colours(browser)["own kernel, no secret"] == AMBER
    assert "not proved" in browser.each(".verdict", "it.innerText")[0]


def test_hostile_evidence_stays_text(browser, failing):
    assert MARKUP + CONTROLS in failing.json.evidence("inconclusive")
    assert MARKUP in ElementTree.parse(failing.junit).find(".//testcase[@name='isolation.kernel']/error").text
    browser.open(failing.html)
    assert MARKUP in browser.each("[id='isolation.kernel'] li", "it.textContent")[0]
    assert browser.each(".evidence li :not(strong)", "it.outerHTML") == []
    for text in failing.json.result.out, failing.junit.read_text(), failing.html.read_text():
        assert not set("\x1b\x07\u202e") & set(text)


def test_the_terminal_shows_what_went_wrong_as_plain_text(hostile_install):
    result = hostile_install.bh("verify", "--only", "isolation.kernel,rbac.rules", code=3)
    rows = [line.split()[:2] for line in result.out.splitlines()]
    assert ["inconclusive", "isolation.kernel"] in rows
    assert ["pass", "rbac.rules"] in rows
    for part in (
        MARKUP,
        "If it then fails: ",
        "What this install does not limit",
        "1 passed, 0 failed, 1 inconclusive",
    ):
        assert part in result.out
    assert not set("\x1b\x07\u202e") & set(result.out + result.err)


def test_the_token_is_in_no_report(healthy, passing, hostile_install, failing):
    for install, made in (healthy, passing), (hostile_install, failing):
        texts = made.json.result.out, made.json.result.err, made.junit.read_text(), made.html.read_text()
        assert [token_of(install) in text for text in texts] == [False] * 4
    terminal = hostile_install.bh(
        "verify", "--verbose", "--only", "isolation.kernel,credentials.secrets", code=3
    )
    assert token_of(hostile_install) not in terminal.out + terminal.err


def test_what_is_not_limited_comes_from_the_live_settings(healthy):
    limits = verify(healthy, "--only", "rbac.rules", MAX_SANDBOXES="7").result.json["not_limited"]
    assert any(healthy.namespace in limit and "64 sandboxes" in limit for limit in limits)


@pytest.mark.parametrize(
    ("settings", "code"), [({"CLUSTER_NAME": "lab-front"}, 3), ({}, 1), ({"POOL_SIZE": "x"}, 2)]
)
def test_an_aborted_run_replaces_older_reports_with_an_error(new_install, settings, code):
    install = new_install(**settings)
    install.control.add_rule(Rule("error", "kube", status=403, message=MARKUP))
    for name in "report.xml", "report.html":
        (install.folder / name).write_text("<passed/>")
    install.bh("verify", "--junit", "report.xml", "--html", "report.html", code=code)
    suite = ElementTree.parse(install.folder / "report.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("errors")) == ("1", "1")
    assert "killed" not in suite.find("testcase/error").text
    assert "The run did not complete" in (install.folder / "report.html").read_text()


def test_a_killed_run_leaves_a_report_that_says_so(new_install):
    install = new_install(CLUSTER_NAME="lab-front")
    rule = install.control.add_rule(Rule("hang", "kube"))
    with install.start("verify", "--junit", "report.xml") as run:
        try:
            install.control.wait_fired(rule)
        finally:
            run.kill()
    install.control.clear_rules()
    assert "killed" in ElementTree.parse(install.folder / "report.xml").find(".//error").text
