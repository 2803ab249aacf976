"""Both pages, from a real store to a real browser."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from mlflow.entities import Metric

import tinyops
from tests.banks import ANCHORS, PROTOCOLS, tiny_items, tiny_responses
from tests.browser import chromium, resize
from tests.models import save_tiny
from tinyops.procedures.fit.fit_bank import bank_without_reference
from tinyops.procedures.gate.policy import Rule
from tinyops.procedures.gate.verdict import RuleResult, Verdict
from tinyops.records import Answer, Origin
from tinyops.results import Estimate, Result
from tinyops.tracking.alerts import Episode, write_alert
from tinyops.tracking.gates import CandidateVersion
from tinyops.tracking.record import Record
from tinyops.tracking.run_facts import loss_history

HOSTILE = """</title></svg></pre>"'><img src=x onerror=alert(1)><script>alert(1)</script>{{ 7*7 }}$\\frac$[red]"""
SHOTS = "A shot.\n\nAnother shot.\n\n"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser, cli, tmp_path):
    """Writes a page and opens it, checking what holds for every page. Returns a reader of its text by selector."""

    def visit(*arguments):
        path = tmp_path / "page.html"
        assert cli("report", *arguments, "--out", path).exit_code == 0
        browser.get_log("performance")
        browser.get(path.as_uri())
        events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
        requests = [one["params"] for one in events if one["method"] == "Network.requestWillBeSent"]
        assert [one["request"]["url"] for one in requests if one["documentURL"] == path.as_uri()] == [path.as_uri()]
        assert browser.get_log("browser") == []
        assert browser.find_elements("css selector", "script, img, a, link") == []
        browser.execute_script("for (const one of document.querySelectorAll('details')) one.open = true")
        for width in (360, 1280):
            resize(browser, width)
            assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        script = "return [...document.querySelectorAll(arguments[0])].map(one => one.textContent)"
        return lambda selector: [" ".join(text.split()) for text in browser.execute_script(script, selector)]

    return visit


@pytest.fixture
def score(services, run_id):
    """Logs a checkpoint with this mean and these scores by item."""

    def score(step, mean, answers, kind="estimate", weights="", text=""):
        reach, names = 0.03 * (kind == "estimate"), (f"quiz{text}", "sums")
        found = Estimate(mean, mean - reach, mean + reach, len(answers))
        result = Result(dict.fromkeys(names, found), found, answers)
        origin = Origin(f"checkpoint-{step}{text}", f"{step}{weights}", "transformers", "float32")
        bank = {"ref": f"quiz/1{text}", "digest": "d", "protocols": f"p{text}"}
        given = [Answer(i, names[0], x, f"{SHOTS}Why {i}?", f"Said at {step}{text}") for i, x in answers.items()]
        place = {"run_id": run_id, "series": "tinyops", "kind": kind, "step": step}
        services.outbox.put(Record(**place, origin=origin, bank=bank, result=result, metrics={}), given)
        services.outbox.send(run_id)

    return score


def log_metric(services, run_id, name, values):
    services.store.client.log_batch(run_id, [Metric(name, value, 1, step) for step, value in enumerate(values)])


def test_a_runs_page_tells_its_story(services, run_id, score, visit):
    score(0, 0.30, {"a": 0.0, "b": 1.0, "c": 1.0, "first only": 0.0})
    score(10, 0.58, {"a": 1.0})
    score(30, 0.60, {"a": 1.0, "b": 0.0, "c": 1.0, "best only": 1.0})
    score(40, 0.45, {"a": 1.0, "c": 0.5})
    log_metric(services, run_id, "train/loss", [3.0, float("nan"), 900.0, float("inf"), *np.linspace(2, 1, 400)])
    services.run_log(run_id).note_gap(20, "failed", "A shard is cut short.")
    write_alert(services.run_log(run_id), Episode("sums", "bias", 0.1, 40, 30, "sums is 10 points high.", "sums"), 40)
    for version, outcome in ((10, "pass"), (9, "fail")):
        text = f"{outcome}: tuned version {version} against version 1 (run r)"
        services.store.client.set_tag(run_id, f"tinyops.gate.verdict.{version}", text)

    read = visit(run_id)
    assert read(".tile") == [
        "Best: step 30 60.0 (57.0 to 63.0) Ties with step 10.",
        "Latest: step 40 45.0 (42.0 to 48.0) +15.0 since step 0.",
        "Drift Alert Distrust the estimates of sums.",
        "Gate Pass tuned version 10 against version 1. No verdict is known for step 30.",
    ]
    assert read("figure:has(svg) b") == ["Mean score", "Loss", "quiz", "sums"]
    assert "2 steps with no finite value" in read("figcaption")[1]
    assert "Loss (log scale)" in read("svg text")
    assert read("#gaps tbody tr") == ["20failedA shard is cut short."]
    assert read("#drift .text") == ["sums is 10 points high."]
    assert read("#gates .badge") == ["fail", "pass"]
    assert read("#items h3") == ["Step 0 to 30 3 items in common", "Step 30 to 40 2 items in common"]
    assert read("#items summary, #items .none") == ["1 gained", "1 lost", "None gained", "1 lost"]
    assert read("#items article > pre") == ["Why a?", "Why b?", "Why c?"]
    assert read("#items .answer")[:2] == ["Step 0, score 0Said at 0", "Step 30, score 1Said at 30"]


def test_the_curve_is_drawn_at_the_scores(run_id, score, visit, browser):
    for step, mean in enumerate((0.2, 0.6, 0.4)):
        score(step, mean, {"a": 1.0})
    visit(run_id)
    chart = browser.find_element("css selector", "svg")
    marks = chart.find_elements("css selector", "use[style*='stroke: var(--accent)']")
    dots = [one.rect["y"] + one.rect["height"] / 2 for one in marks]
    grid = [one.rect["y"] for one in chart.find_elements("css selector", "path[style*='--line']")]
    labels = [one.text for one in chart.find_elements("css selector", "text[style*='anchor: end']")]
    scale = np.polyfit(grid, list(map(float, labels)), 1)
    assert np.polyval(scale, dots) == pytest.approx([20, 60, 40], abs=0.3)


def test_the_page_is_logged_and_true_scores_of_current_weights_decide(services, run_id, score, cli, tmp_path):
    for step, mean in ((1, 0.50), (2, 0.52), (3, 0.51)):
        score(step, mean, {"a": 1.0})
        score(step, {1: 0.55, 2: 0.54, 3: 0.9}[step], {"a": 1.0}, "full")
    score(3, 0.1, {"a": 0.0}, weights="saved again")
    found = json.loads(cli("report", run_id, "--out", tmp_path / "new" / "run.html", "--json").stdout)
    assert (found["best"]["step"], found["best"]["score"], found["tied"]) == (1, 0.5, [])
    assert found["best"]["full"] == 0.55
    logged = Path(services.store.client.download_artifacts(run_id, found["artifact"], str(tmp_path)))
    assert logged.read_bytes() == Path(found["path"]).read_bytes()
    assert b"superseded" in logged.read_bytes()
    assert services.store.run(run_id).info.status == "RUNNING"


def test_a_true_score_is_never_compared_with_an_estimate(run_id, score, visit):
    for step in (4, 8, 12):
        score(step, 0.34, {"a": 1.0})
    score(12, 0.285, {"a": 1.0}, "full")
    assert visit(run_id)(".tile")[:2] == [
        "Best: step 12 34.0 (31.0 to 37.0) Ties with steps 4, 8. 28.5 on all items",
        "Latest: step 12 34.0 (31.0 to 37.0) +0.0 since step 4. 28.5 on all items",
    ]
    score(4, 0.3, {"a": 1.0}, "full")
    best, latest = visit(run_id)(".tile")[:2]
    assert best == "Best: step 4 34.0 (31.0 to 37.0) Ties with step 8. 30.0 on all items"
    assert re.search(r"[-−]1.5 since step 4, on all items", latest)
    score(8, 0.31, {"a": 1.0}, "full")
    assert visit(run_id)(".tile")[0] == "Best: step 8 31.0 (exact) No other ties with it."


def test_a_tie_is_called_a_tie(run_id, score, cli, tmp_path):
    for step, mean in enumerate((0.2, 0.5, 0.51)):
        score(step, mean, {"a": 1.0})
    assert "It is a tie between steps 1, 2," in cli("report", run_id, "--out", tmp_path / "page.html").stdout


def test_the_gate_tile_is_about_the_best_checkpoint_and_versions_of_two_models_both_stand(
    services, run_id, score, visit
):
    def gate(step, outcome):
        services.store.client.create_registered_model(name := f"model-{step}-{run_id}")
        services.store.client.create_model_version(name, "file:///weights", run_id)
        candidate = CandidateVersion(services.store, f"models:/{name}/1", "champion")
        verdict = Verdict((RuleResult(Rule(floor=0.5), outcome),), 16, (), (), 0.05, 0)
        candidate.record(candidate.begin(str(step), 0, "").run_id, verdict, verdict.to_dict(), "")

    for step, mean in ((1, 0.3), (2, 0.6), (3, 0.4)):
        score(step, mean, {"a": 1.0})
    gate(1, "pass")
    read = visit(run_id)
    assert re.fullmatch(r"Gate: step 1 Pass .* No verdict is known for step 2\.", read(".tile")[3])
    assert read(".tile .good") == []
    gate(2, "fail")
    gate(3, "pass")
    read = visit(run_id)
    assert read(".tile")[3].startswith("Gate: step 2 Fail")
    assert (read("#gates th"), read("#gates .badge")) == (["Step 1", "Step 2", "Step 3"], ["pass", "fail", "pass"])


def test_no_alert_is_said_only_after_a_check(cli, run_id, tiny_bank, visit, tmp_path):
    said = []
    for steps in ([1], [2, 3]):
        folders = [save_tiny(tmp_path / f"step-{step}", seed=step) for step in steps]
        cli("eval", *folders, "--bank", tiny_bank, "--run-id", run_id, "--audit", 3)
        said.append(visit(run_id)(".tile")[2])
        cli("drift", "--bank", tiny_bank, "--run-id", run_id)
        said.append(visit(run_id)(".tile")[2])
    assert all(text.startswith("Drift Not checked") for text in said[:3])
    assert said[3] == "Drift No alert Checked up to step 3."


def test_a_loss_that_diverged_at_once_is_still_the_loss(services, run_id):
    log_metric(services, run_id, "train/loss", [2.0, float("nan"), float("nan")])
    log_metric(services, run_id, "kl_loss", [0.1, 0.2, 0.3])
    name, _, values = loss_history(services.store, services.store.run(run_id))
    assert (name, np.isnan(values).tolist()) == ("train/loss", [False, True, True])


def test_a_runs_text_stays_text(services, run_id, score, visit, browser):
    for step in (0, 1):
        score(step, 0.5, {HOSTILE: float(step), "\x1b\u202e" + "long" * 200: 1.0 - step}, text=HOSTILE)
    services.store.client.set_tag(run_id, "mlflow.runName", HOSTILE)
    services.store.client.set_tag(run_id, "tinyops.gate.verdict.1", f"{HOSTILE}: {HOSTILE} (run r)")
    services.run_log(run_id).note_gap(2, "missed", HOSTILE)
    write_alert(services.run_log(run_id), Episode(HOSTILE, "bias", 0.1, 1, 0, HOSTILE, "quiz"), 1)
    read = visit(run_id)
    assert browser.title.startswith(HOSTILE)
    for selector in ("h1", ".tile", "figcaption", "th", "#gaps", "#gates", "#drift", "article > pre", ".answer pre"):
        assert any(HOSTILE in text for text in read(selector)), selector
    assert not re.search("[\x1b\u202e]", read("body")[0])


def test_the_policy_blocks_whatever_might_slip_through(run_id, score, visit, browser):
    score(5, 0.5, {"a": 1.0})
    assert visit(run_id)("#items") == []
    markup = "<img src='beside.png' onerror='document.title = 1'>"
    browser.execute_async_script(
        "document.body.innerHTML = arguments[0]; document.images[0].addEventListener('error', arguments[1])", markup
    )
    assert browser.title != "1"
    assert any("beside.png" in one["message"] and "Security" in one["message"] for one in browser.get_log("browser"))


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ({"loss": 2, "eval_loss": 2, "train_loss": 1}, "loss"),
        ({"train_loss_step": 2, "val_loss": 2, "loss_scale": 2}, "train_loss_step"),
        ({"train/CE loss": 2, "train/Z loss": 2}, "train/CE loss"),
        ({"train_loss": 1, "eval_loss": 2}, "eval_loss"),
        ({"kl_loss": 2, "train/loss": 2}, "train/loss"),
        ({"actor/kl_loss": 2, "actor/pg_loss": 2, "critic/vf_loss": 2}, "actor/pg_loss"),
        ({"loss/train/total": 2, "train/kl_loss": 2}, "loss/train/total"),
        ({"gloss": 2, "loss_scale": 2}, None),
    ],
)
def test_the_loss_is_found_by_its_name(services, run_id, lengths, expected):
    for name, length in lengths.items():
        log_metric(services, run_id, name, [1.0] * length)
    found = loss_history(services.store, services.store.run(run_id))
    assert (found and found[0]) == expected


def test_mistakes_get_a_remedy(run_id, score, cli, tmp_path):
    def refusal(*arguments):
        outcome = cli("report", *arguments)
        assert outcome.exit_code == 1
        return outcome.stderr

    assert "tinyops eval --run-id" in refusal(run_id)
    score(1, 0.5, {"a": 1.0})
    assert "--series one of: tinyops" in refusal(run_id, "--series", "other")
    assert "or else --bank" in refusal()
    assert "or else --bank" in refusal(run_id, "--bank", "starter")
    assert "has no run" in refusal("0" * 32)
    assert "ends in .html" in refusal(run_id, "--out", tmp_path / "mlflow.db")
    (tmp_path / "folder.html").mkdir()
    assert "Cannot write" in refusal(run_id, "--out", tmp_path / "folder.html")


@pytest.fixture(scope="module")
def flawed_bank():
    """One item has a wrong answer key, and hostile text."""
    items, responses = tiny_items(), tiny_responses()
    items.loc[0, "question"] = HOSTILE
    strength = responses.drop(columns="model").mean(axis=1)
    responses["c0"] = (strength < strength.median()).astype(float)
    return tinyops.fit_bank(responses, items, ANCHORS, protocol=PROTOCOLS)


def test_a_banks_page_shows_its_checks_anchors_and_flagged_items(flawed_bank, visit, tmp_path):
    flawed_bank.save(tmp_path / "bank")
    read = visit("--bank", tmp_path / "bank")
    assert read("h2") == ["colours", "sums"]
    assert read("figure:has(svg) b") == ["Error by budget", "Item curves", "Difficulty and discrimination"] * 2
    (check,) = [one for one in flawed_bank.fits["colours"].checks if (one.held_out, one.anchors) == ("families", 12)]
    assert read(".value")[:2] == ["12 of 48", f"{100 * check.error:.1f} points"]
    assert len(read("section:first-of-type figure:last-child use[style*='--accent']")) == ANCHORS
    cells = read("tbody tr:first-child td")
    assert (cells[0], cells[1], cells[5]) == ("c0", "inverted", HOSTILE)


def test_a_private_banks_page_holds_no_text(flawed_bank, visit, tmp_path):
    replace(flawed_bank, about={"private": True}).save(tmp_path / "bank")
    assert visit("--bank", tmp_path / "bank")("tbody td")[:2] == ["c0", "inverted"]
    assert not re.search(r"alert|Which is|\+ 7", (tmp_path / "page.html").read_text())


def test_a_bank_without_reference_models_has_a_page(visit, tmp_path):
    bank_without_reference(tiny_items(), ANCHORS, protocol=PROTOCOLS).save(tmp_path / "bank")
    assert visit("--bank", tmp_path / "bank")(".value") == ["12 of 48", "0", "12 of 24", "0"]


def test_built_in_banks_have_a_page_with_their_credit(visit):
    read = visit("--bank", "arc_challenge+gsm8k")
    assert len(read("svg")) == 6
    assert "AI2" in read("footer")[0]
