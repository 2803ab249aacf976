"""The user's own command converts other formats, and what it writes is scored and then removed."""

import shlex
import sys
import zipfile

import pytest

from tests.checkpoints.test_shards import opened
from tests.models import save_tiny
from tinyops.checkpoints.locate import Source
from tinyops.checkpoints.remote import download_checkpoint
from tinyops.cluster.actor import Actor
from tinyops.errors import CheckpointError, InputError
from tinyops.settings import load_settings
from tinyops.workflows.watch.backlog import Backlog


def python(code):
    """Return a command whose code has the checkpoint's path in `source`, and the output's in `target`."""
    start = "import pathlib, shutil, sys; source, target = map(pathlib.Path, sys.argv[1:]); "
    return shlex.join([sys.executable, "-S", "-c", start + code]) + " {checkpoint} {output}"


UNPACK = python("shutil.unpack_archive(source if source.is_file() else source / 'state.bundle', target, 'zip')")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("base"))


def pack(base, path):
    """Save the weights alone, in a format that tinyops does not know."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(base / "model.safetensors", "model.safetensors")
    return path


@pytest.mark.parametrize("name", ["step-5", "it's $(touch x); {output} step-5"])
def test_the_output_gets_the_bases_configuration_and_any_name_stays_text(name, base, tmp_path):
    pack(base, tmp_path / name / "state.bundle")
    converted = opened(tmp_path / name, tmp_path, convert_command=UNPACK, base_model=base)
    assert (converted.fingerprint, converted.step) == (opened(base, tmp_path).fingerprint, 5)


def test_a_plain_model_is_not_converted(base, tmp_path):
    assert opened(base, tmp_path, convert_command=python("sys.exit(1)")).folder == base


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"convert_command": python("(target / 'half').touch(); 1 / 0")}, r"status 1 on .* \(ZeroDivisionError"),
        ({"convert_command": python("pass")}, "wrote nothing"),
        ({"convert_command": python("(target / 'model.safetensors').touch()")}, "converted to cannot be loaded"),
        ({"convert_command": python("(source / 'state.bundle').touch(); (target / 'x').touch()")}, "changed while"),
        ({"convert_command": "./no-such-program {checkpoint} {output}"}, "cannot start ./no-such-program"),
        ({"convert_command": python("import time; time.sleep(60)"), "convert_seconds": 0.1}, "Raise convert_seconds"),
    ],
)
def test_a_failure_gives_its_cause_and_leaves_nothing(changes, cause, base, tmp_path):
    pack(base, tmp_path / "step-5" / "state.bundle")
    actor = Actor(load_settings(base_model=str(base), **changes), 0, 1, scratch := tmp_path / "scratch" / "own", 0)
    with pytest.raises(CheckpointError, match=cause):
        actor.open(Source(str(tmp_path / "step-5")), tmp_path)
    assert not list(scratch.glob("*/"))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("convert {checkpoint}", "{output}"),
        ("a {checkpoint} && b {output}", "shell"),
        ("'{checkpoint} {output}", "quot"),
    ],
)
def test_a_wrong_command_is_refused_at_the_start(command, cause):
    with pytest.raises(InputError, match=cause):
        load_settings(convert_command=command)


@pytest.mark.parametrize("scheme", ["", "file://"])
@pytest.mark.parametrize("path", ["step-5/state.bundle", "epoch=0-step=5.ckpt"])
def test_a_watcher_finds_holds_and_converts_a_folder_or_a_file(path, scheme, base, tmp_path):
    original = pack(base, tmp_path / "out" / path)
    settings = load_settings(convert_command=UNPACK, base_model=str(base), settle_seconds=0)
    backlog = Backlog(f"{scheme}{tmp_path}/out", "owner", settings, scored=(), handed_over=False)
    assert backlog.look(last_call=True) == []
    saved = backlog.newest(())
    if scheme:
        source = Source(saved.name, lambda scratch: download_checkpoint(saved.place, scratch, converts=True))
    else:
        source = Source(saved.name, place=saved.place)
        original.unlink()
    actor = Actor(settings, 0, 1, scratch := tmp_path / "scratch" / "own", 0)
    origin, *_ = actor.open(source, tmp_path)
    assert (origin.fingerprint, saved.step, saved.is_intact()) == (opened(base, tmp_path).fingerprint, 5, True)
    assert list(scratch.glob("*/model.safetensors"))
    actor.forget()
    assert not list(scratch.glob("*/"))


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("global_step5/mp_rank_00_model_states.pt", b"PK\x03\x04 and no more", "incomplete"),
        ("global_step5/mp_rank_00_model_states.pt", b"", "is empty"),
        ("actor/model_world_size_2_rank_0.pt", b"some", "model_world_size_2_rank_1.pt"),
        ("model_and_optim/__0_0.distcp", b"some", "lacks model_and_optim/.metadata"),
    ],
)
def test_a_watcher_waits_for_an_unfinished_save(path, content, cause, tmp_path):
    (file := tmp_path / "out" / "step-5" / path).parent.mkdir(parents=True)
    file.write_bytes(content)
    settings = load_settings(convert_command=UNPACK, settle_seconds=0)
    backlog = Backlog(str(tmp_path / "out"), "owner", settings, scored=(), handed_over=False)
    assert (backlog.look(last_call=False), backlog.newest(())) == ([], None)
    (gap,) = backlog.look(last_call=True)
    assert cause in gap.cause
