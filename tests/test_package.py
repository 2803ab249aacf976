import doctest
import os
import subprocess
import sys

import pytest

import tinyops

HEAVY = {"torch", "ray", "mlflow", "pandas", "numpy", "transformers"}


def loaded_by(code):
    listed = subprocess.check_output([sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], text=True)
    return HEAVY.intersection(listed.split())


@pytest.mark.parametrize("name", tinyops.__all__)
def test_every_public_name_resolves(name):
    assert getattr(tinyops, name).__name__ == name


def test_the_package_and_its_command_line_import_nothing_heavy():
    assert loaded_by("import tinyops.cli; tinyops.Scorer") == set()


def test_the_caller_of_an_evaluation_imports_no_engine():
    assert not loaded_by("import tinyops; tinyops.evaluate") & {"torch", "transformers"}


def test_a_mirrors_endless_time_out_is_one_that_a_socket_can_wait_for():
    code = "import tinyops, huggingface_hub.constants as hub; print(hub.HF_HUB_ETAG_TIMEOUT)"
    environment = os.environ | {"HF_HUB_ETAG_TIMEOUT": "1500000000"}
    assert 86400 < int(subprocess.check_output([sys.executable, "-c", code], env=environment)) < 2**31 / 1000


@pytest.mark.parametrize("name", tinyops.__all__)
def test_every_public_name_has_an_example_and_those_that_need_no_model_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tinyops.protocols.graders._registered", {})
    public = getattr(tinyops, name)
    assert "Example:" in public.__doc__
    for example in doctest.DocTestFinder().find(public, globs={"tinyops": tinyops}):
        assert not doctest.DocTestRunner().run(example).failed
