import traceback

import pytest
from pydantic import TypeAdapter

from tinyops.config import Address, read_yaml, validating
from tinyops.errors import InputError
from tinyops.settings import load_settings

BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


def read(tmp_path, text):
    (tmp_path / "a.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_yaml(tmp_path / "a.yaml")


def test_values_mean_what_they_look_like(tmp_path):
    text = "\ufeffid: 010\r\nanswer: no\r\nat: 12:30\r\nday: 2024-01-02\r\nrate: 1e-3\r\non: TRUE\r\nn: -5\r\nx:\r\n"
    expected = {"id": "010", "answer": "no", "at": "12:30", "day": "2024-01-02", "rate": 0.001, "on": True, "n": -5}
    assert read(tmp_path, text) == expected | {"x": None}


@pytest.mark.parametrize("value", ["0x1F", "0o7", "1_000", "2024-01-02T10:00:00Z", "=", ".nan", "no", "-007"])
@pytest.mark.parametrize("directive", ["", "%YAML 1.1\n---\n"])
def test_what_may_be_an_id_or_an_answer_stays_text(tmp_path, directive, value):
    assert read(tmp_path, f"{directive}answer: {value}") == {"answer": value}


def test_utf_16_is_read(tmp_path):
    assert read(tmp_path, "a: é".encode("utf-16")) == {"a": "é"}


def test_a_merged_key_may_be_overridden(tmp_path):
    assert read(tmp_path, "a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}")["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shots: 5\nchat: true\nshots: 0\n", "line 3 .*'shots' is set twice"),
        ("a: &a {x: 1}\nb: {<<: *a, y: 2, y: 3}", "line 2 .*'y' is set twice"),
        ("a:\n\tb: 1\n", "line 2 is not valid YAML"),
        ("a: !!python/name:os.getcwd\n", "line 1 is not valid YAML"),
        ("a: é".encode("cp1252"), "UTF-8"),
        (BOMB, "over the limit"),
        ("&a [*a]", "holds itself"),
    ],
    ids=["twice", "twice beside a merge", "tab", "code", "encoding", "aliases", "cycle"],
)
def test_a_fault_is_one_line(tmp_path, text, message):
    with pytest.raises(InputError, match=f"^[^\n]*{message}[^\n]*$"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        "tracking_uri=postgresql://me:S3CRET@host/db: 1",
        "tracking_url: postgresql://me:S3CRET@host/db",
        "judge_url: [postgresql://me:S3CRET@host/db]",
        "tracking_uri: 'postgresql://me:S3CRET@host/db",
        "webhook_url: hooks.example/S3CRET",
        "webhook_url: https://hooks.example/S3CRET\nwebhook_url: https://hooks.example/S3CRET",
    ],
)
def test_a_fault_in_the_settings_shows_no_password(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError) as caught:
        load_settings(tmp_path / "a.yaml")
    assert "S3CRET" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:p@S3CRET@host/db",
        "http://me:S3CRET/x@host",
        "http://me:12/S3CRET@host:5000",
        "https://me:p@S3CRET#x@host/v1",
    ],
)
def test_an_address_whose_password_would_be_taken_for_its_host_is_refused(address):
    with pytest.raises(InputError, match="write @ as %40") as caught, validating("Settings"):
        TypeAdapter(Address).validate_python(address)
    assert "S3CRET" not in str(caught.value)


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me@corp:12/ab@host/db",
        "postgresql://me:pw@host/db?user=me@corp",
        "https://me:p@ss@host:5000/v1?auth=x",
        "http://[::1]:5000",
        "sqlite:///runs/a:b@c@d.db",
        "auto",
    ],
)
def test_an_address_that_its_client_reads_rightly_is_taken(address):
    assert TypeAdapter(Address).validate_python(address) == address


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_text_may_open_with_lines_of_spaces(tmp_path, end):
    assert read(tmp_path, "a: |\n \n  \n   x\n".replace("\n", end)) == {"a": "\n\nx\n"}


def test_an_unknown_version_of_yaml_is_named(tmp_path):
    with pytest.raises(InputError, match="version of YAML"):
        read(tmp_path, "%YAML 1.3\n---\na: 1")
