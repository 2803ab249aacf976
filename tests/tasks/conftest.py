import pytest

from tests.models import save_tiny
from tests.tasks.local import write_all


@pytest.fixture(scope="module", autouse=True)
def offline(tmp_path_factory):
    """IFEval downloads NLTK's data at import unless this folder exists. No item here needs what belongs in it."""
    import datasets
    import nltk

    (folder := tmp_path_factory.mktemp("offline")).joinpath("tokenizers/punkt_tab").mkdir(parents=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NLTK_DATA", str(folder))
        patch.setattr(nltk.data, "path", [str(folder)])
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_DATASETS_CACHE", str(folder / "datasets"))
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", folder / "datasets")
        yield


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    return write_all(tmp_path_factory.mktemp("tasks"))


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return str(save_tiny(tmp_path_factory.mktemp("model"), adds_bos=True))
