"""These fail when MLflow moves or rewords what tinyops relies on."""

import inspect
from importlib import import_module

import pytest
from mlflow.exceptions import MlflowException

from tests.processes import free_port
from tinyops.tracking.mlflow_internals import NO_ANSWER, UNITY_CATALOG, WRITE_CONFLICT, ping, says

SOURCES = {
    "failed with exception": "mlflow.utils.rest_utils",
    "timeout exception": "mlflow.utils.rest_utils",
    "IntegrityError": "sqlalchemy.exc",
    "UniqueViolation": "psycopg2.errors",
    "Giving up after": "mlflow.store.model_registry.sqlalchemy_store",
    "Failed to set tags": "mlflow.store.tracking.sqlalchemy_store",
    "Unity Catalog": "mlflow.store._unity_catalog.registry.rest_store",
}


@pytest.mark.parametrize("wording", NO_ANSWER + WRITE_CONFLICT + UNITY_CATALOG)
def test_each_wording_is_still_in_use(wording):
    module = import_module(SOURCES[wording])
    assert hasattr(module, wording) or wording in inspect.getsource(module)


def test_a_server_that_is_down_is_known_at_the_first_try():
    with pytest.raises(MlflowException) as raised:
        ping(f"http://127.0.0.1:{free_port()}")
    assert says(raised.value, NO_ANSWER)
