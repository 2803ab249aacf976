import json
from dataclasses import replace

from tests.populations import WRONG_KEYS, fitted
from tests.replay import plain_bank


def test_show_gives_errors_beside_random_items(cli, tmp_path):
    replace(fitted(), about={"credit": "[red]Someone"}).save(tmp_path)
    shown = cli("bank", "show", tmp_path).stdout
    assert "with 40 random items" in shown
    assert "credit: [red]Someone" in shown
    assert json.loads(cli("bank", "show", tmp_path, "--json").stdout)["scenarios"]["prose"]["models"] == 80


def test_a_bank_without_reference_says_what_it_cannot_do(cli, tmp_path):
    plain_bank(10, quiz=50).save(tmp_path)
    assert "not shown to beat random items" in cli("bank", "show", tmp_path).stdout
    assert "no reference models" in cli("bank", "items", tmp_path).stderr


def test_items_lists_wrong_keys_first_and_finds_duplicates(cli, tmp_path):
    items = [replace(item, fields={"question": f"{number % 599}?"}) for number, item in enumerate(fitted().items)]
    replace(fitted(), items=tuple(items)).save(tmp_path)
    shown = cli("bank", "items", tmp_path, "--limit", 3).stdout
    assert all(items[number].item_id in shown for number in WRONG_KEYS)
    rows = json.loads(cli("bank", "items", tmp_path, "--json").stdout)
    assert [row["duplicate_of"] for row in rows if "duplicate" in row["flags"]] == [items[0].item_id]
