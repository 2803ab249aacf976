from pkgutil import resolve_name
from typing import get_args

from tests.test_package import loaded_by
from tinyops.engines.catalog import ENGINES, engine_traits
from tinyops.settings import EngineName, load_settings


def test_every_engine_that_can_be_chosen_has_an_entry_and_a_class():
    assert set(get_args(EngineName)) == {"auto", *ENGINES}
    assert all(callable(resolve_name(traits.class_name)) for traits in ENGINES.values())


def test_only_the_served_engine_loads_no_weights():
    names = get_args(EngineName)
    assert [name for name in names if not engine_traits(load_settings(engine=name)).loads_weights] == ["served"]


def test_the_catalog_imports_no_engine():
    assert not loaded_by("import tinyops.engines.catalog") & {"torch", "transformers"}
