import numpy as np
import pytest

from tests.populations import ANCHORS, DIFFICULTY, ITEMS, SLOPES, WRONG_KEYS, answers, fitted, responses, true_scores
from tests.replay import Row
from tinyops.bank.bank import read_bank
from tinyops.errors import InputError
from tinyops.procedures.fit.fit_bank import fit_bank
from tinyops.procedures.fit.item_report import item_report
from tinyops.procedures.fit.reference_models import read_reference
from tinyops.procedures.fit.resize import resized
from tinyops.procedures.fit.validate import make_folds
from tinyops.procedures.measure.measure import measure
from tinyops.procedures.simulate import simulate, simulate_references
from tinyops.readers.responses import read_responses
from tinyops.stats.gp_irt import threshold
from tinyops.stats.item_analysis import analyse_items

PROSE = ITEMS[ITEMS.scenario == "prose"]


def prose(models):
    return responses(models)[["model", *PROSE.item_id]]


def test_the_same_seed_gives_the_same_bank_in_any_order_of_rows():
    table = prose(8)
    first, again, other = (fit_bank(rows, PROSE, 10, seed=n) for rows, n in ((table, 1), (table[::-1], 1), (table, 2)))
    assert first.digest == again.digest
    assert first.fixed_anchors() != other.fixed_anchors()
    assert not first.picks_items("prose")


def test_whole_sources_are_held_out_and_one_that_is_unlike_the_others_shows(tmp_path):
    table = prose(48).assign(source=["ours", "theirs"] * 24, protocol="chat")
    theirs = table.source == "theirs"
    table.loc[theirs, PROSE.item_id] = table.loc[theirs, PROSE.item_id].to_numpy()[:, ::-1]
    fit_bank(table, PROSE, 40).save(tmp_path)
    bank = read_bank(tmp_path)
    assert {(one.source, one.protocol) for one in bank.references} == {("ours", "chat"), ("theirs", "chat")}
    known, unknown = bank.fits["prose"].check(), bank.fits["prose"].check("sources")
    assert unknown.models == 48
    assert unknown.error > known.error
    assert unknown.covered > 0.85


def test_a_bank_of_one_named_source_is_more_cautious():
    own, named = (fit_bank(prose(20).assign(**labels), PROSE, 40).fits["prose"] for labels in ({}, {"source": "a"}))
    assert own.caution < named.caution
    assert named.check("sources") is None


def test_a_long_tables_source_is_a_models_only_if_it_is_the_same_for_all_its_items():
    table = prose(4).melt("model", var_name="item_id", value_name="score")
    assert list(read_responses(table.assign(source=table.model)).source) == list(prose(4).model)
    assert "source" not in read_responses(table.assign(source=table.item_id))


@pytest.mark.parametrize("method", ["staged", "paper"])
def test_any_bank_can_ask_another_number_of_items(method):
    assert resized(fitted(method), ANCHORS) is fitted(method)
    errors = {}
    for count in (20, 120):
        bank, rows = resized(fitted(method), count), answers(np.linspace(-1, 1, 12), 5)
        found = [measure(bank, Row(bank, row))["prose"] for row in rows]
        assert {one.asked for one in found} == {count}
        errors[count] = np.abs([one.score for one in found] - rows[:, 400:].mean(axis=1)).mean()
    assert errors[120] < errors[20] / 2


def test_checks_show_the_error_falling_with_the_budget():
    fit = fitted().fits["maths"]
    errors = {check.anchors: check.error for check in fit.checks if check.held_out == "families"}
    assert fit.beats_random
    assert errors[2 * ANCHORS] < errors[ANCHORS // 4]
    assert "strongest" in {check.held_out for check in fit.checks}


@pytest.mark.parametrize("method", ["adaptive", "random", "correctness"])
def test_other_methods_with_missing_and_fractional_scores(method, monkeypatch):
    monkeypatch.setattr("tinyops.procedures.fit.fit_bank.DIMENSIONS", (2, 2))
    table = prose(16)
    cells = table[PROSE.item_id] * 0.8 + 0.1
    table = cells.mask(np.random.default_rng(0).random(cells.shape) < 0.05).assign(model=table.model)
    bank, rows = fit_bank(table, PROSE, 30, method), answers([0.5] * 30, 1)[:, 400:] * 0.8 + 0.1
    found = [measure(bank, Row(bank, row))["prose"] for row in rows]
    assert {one.asked for one in found} == {30}
    assert np.mean([one.low <= row.mean() <= one.high for one, row in zip(found, rows, strict=True)]) > 0.85
    assert max(one.high - one.low for one in found) < 0.4


def test_reference_models_that_all_fail_still_give_a_sound_bank():
    table = prose(16)
    bank = fit_bank((table[PROSE.item_id] * 0).assign(model=table.model), PROSE, 30)
    row = answers([0.0], 1)[0, 400:]
    found = measure(bank, Row(bank, row))["prose"]
    assert found.low <= row.mean() <= found.high
    assert "above_range" in found.flags


def test_a_run_stays_in_one_fold():
    table = prose(24).assign(run=np.arange(24) // 4, step=np.arange(24) % 4)
    reference = read_reference(table, PROSE)
    folds = make_folds(reference.families, reference.sources, reference.scores, np.random.default_rng(0))[:4]
    fold_of = np.argmax([fold.held for fold in folds], axis=0)
    assert len(set(zip(reference.labels.run, fold_of, strict=True))) == 6
    assert set(fold_of) == {0, 1, 2, 3}


@pytest.mark.parametrize("options", [{"anchors": 0}, {"method": "best"}, {"weighting": "none"}, {"seed": -1}])
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        fit_bank(prose(8), PROSE, **options)


def test_binarising_keeps_the_total():
    scores = np.random.default_rng(0).beta(0.5, 2, (20, 100))
    assert abs(np.sum(scores >= threshold(scores)) - scores.sum()) <= 0.5


def test_planted_parameters_and_wrong_keys_are_recovered():
    rows = item_report(fitted())
    flagged = {flag: [n for n, row in enumerate(rows) if flag in row["flags"]] for flag in ("inverted", "none_solve")}
    assert flagged["inverted"] == WRONG_KEYS
    assert 7 in flagged["none_solve"]
    assert rows[8]["flags"] == ["all_solve"]
    plain = np.abs(DIFFICULTY) < 10
    assert np.corrcoef(np.array([row["difficulty"] for row in rows])[plain], DIFFICULTY[plain])[0, 1] > 0.95
    assert min(rows[n]["infit"] for n in WRONG_KEYS) > 1.4
    irt = fitted("paper").irt
    explained = irt.discrimination @ np.linalg.lstsq(irt.discrimination, SLOPES[:, 0])[0]
    assert np.corrcoef(explained, SLOPES[:, 0])[0, 1] > 0.5


def test_simulated_models_have_the_scores_and_items_of_the_bank():
    bank, ids = fitted(), ITEMS.item_id
    made_up = simulate(bank, np.linspace(0.25, 0.75, 300))[ids].to_numpy()
    assert made_up[:30, 400:].mean() == pytest.approx(0.275, abs=0.02)
    assert set(analyse_items(made_up)["discrimination"].argsort()[:3]) == set(WRONG_KEYS)
    stand_ins, real = (table.set_index("model")[ids].sort_index() for table in (simulate_references(bank), responses()))
    scores = [[true_scores(row)["maths"] for row in table.to_numpy()] for table in (stand_ins, real)]
    assert np.abs(np.subtract(*scores)).mean() < 0.025
    assert np.corrcoef(stand_ins.mean(), real.mean())[0, 1] > 0.95
