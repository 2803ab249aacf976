import pytest

from tinyops.config import read_yaml
from tinyops.errors import InputError

BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


def read(tmp_path, text):
    (tmp_path / "a.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_yaml(tmp_path / "a.yaml")


def test_values_mean_what_they_look_like(tmp_path):
    text = "\ufeffid: 010\r\nanswer: no\r\nat: 12:30\r\nday: 2024-01-02\r\nrate: 1e-3\r\non: TRUE\r\nn: -5\r\nx:\r\n"
    expected = {"id": "010", "answer": "no", "at": "12:30", "day": "2024-01-02", "rate": 0.001, "on": True, "n": -5}
    assert read(tmp_path, text) == expected | {"x": None}


def test_a_merged_key_may_be_overridden(tmp_path):
    assert read(tmp_path, "a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}")["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shots: 5\nchat: true\nshots: 0\n", "line 3 .*'shots' is set twice"),
        ("a:\n\tb: 1\n", "line 2 is not valid YAML"),
        ("a: !!python/name:os.getcwd\n", "line 1 is not valid YAML"),
        ("a: é".encode("cp1252"), "UTF-8"),
        (BOMB, "over the limit"),
        ("&a [*a]", "holds itself"),
    ],
    ids=["twice", "tab", "code", "encoding", "aliases", "cycle"],
)
def test_a_fault_is_one_line(tmp_path, text, message):
    with pytest.raises(InputError, match=f"^[^\n]*{message}[^\n]*$"):
        read(tmp_path, text)
