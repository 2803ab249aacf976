import os
from pathlib import Path

import pytest

import tinyops  # noqa: F401  (turns the libraries' telemetry off before any of them is imported)


@pytest.fixture(scope="session")
def shared():
    """The folder of real response matrices, benchmark text and logs."""
    folder = Path(os.environ.get("TINYOPS_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(f"no real data in {folder}; set TINYOPS_SHARED")
    return folder
