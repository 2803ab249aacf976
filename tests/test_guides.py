"""The manual, followed to the letter."""

import re
import shlex
from pathlib import Path

import pytest

from tests.models import save_tiny
from tinyops.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    return [*blocks(page, "(?:ba)?sh"), *re.findall(r"^    tinyops .*\n", page.read_text(), re.MULTILINE)]


def test_from_a_spreadsheet_to_cheap_scores(cli, warm_pool, tmp_path, monkeypatch):
    page = ROOT / "docs/own-benchmark.md"
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    Path("questions.csv").write_text(*blocks(page, "csv"))
    Path("short.yaml").write_text(*blocks(page, "yaml"))
    for step in range(1, 6):
        save_tiny(tmp_path / f"out/checkpoint-{step}", seed=step)
    said = []
    for line in blocks(page, "sh"):
        words = [
            path for word in shlex.split(line)[1:] for path in (sorted(Path().glob(word)) if "*" in word else [word])
        ]
        outcome = cli(*words)
        assert outcome.exit_code == 0, outcome.stderr
        said.append(outcome.stdout)
    assert "fitted on 5 models" in said[2]
    assert "capitals: all 6 items are asked" in said[2]
    assert re.findall(r"^ +(\d) ", said[3], re.MULTILINE) == list("12345")


@pytest.mark.parametrize(
    "mistake", ["--engine tgi", "--samples many", "--weighting all", "--items conf/none.csv", "--x"]
)
def test_a_bad_value_does_not_parse(parses, mistake):
    assert parses("tinyops eval out --bank starter")
    assert not parses(f"tinyops eval out --bank starter {mistake}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(parses, page):
    for line in re.findall(r"^ *(tinyops [a-z]+ .*)", "".join(commands(page)).replace("\\\n", " "), re.MULTILINE):
        assert parses(line), line
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_reference_lists_every_setting():
    text = (ROOT / "docs/reference.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name}`" not in text] == []


def test_the_architecture_names_only_files_that_exist():
    root = Path(__file__).parents[1]
    named = re.findall(r"`(\w+/[\w/]*\.py)`", (root / "docs/architecture.md").read_text())
    assert named
    assert [path for path in named if not (root / "tinyops" / path).is_file()] == []
