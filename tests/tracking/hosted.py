"""The limits of Databricks' MLflow and Unity Catalog, laid over the real SQLite stores."""

import inspect

from mlflow.exceptions import MlflowException
from mlflow.store._unity_catalog.registry.rest_store import _require_arg_unspecified
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as Registry
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore as Tracking

MOST_PARAMETERS, MOST_EXPERIMENT_IDS, LARGEST_PAGE = 1600, 20, 1000
SERVED_PAGE = 2
"""A server may return fewer results than were asked for."""


def require(condition, message):
    if not condition:
        raise MlflowException.invalid_parameter_value(message)


def enforce_limits(monkeypatch):
    def before(owner, name):
        """Have the decorated function see, and perhaps change, the arguments of each call of a store's method."""
        method = getattr(owner, name)

        def decorate(check):
            def checked(*arguments, **options):
                call = inspect.signature(method).bind(*arguments, **options)
                call.apply_defaults()
                check(call.arguments)
                return method(*call.args, **call.kwargs)

            monkeypatch.setattr(owner, name, checked)
            return check

        return decorate

    @before(Tracking, "create_experiment")
    def _(given):
        require(given["name"].startswith("/"), "An experiment name must be an absolute path within the workspace")

    @before(Tracking, "log_param")
    def _(given):
        require(len(given["self"].get_run(given["run_id"]).data.params) < MOST_PARAMETERS, "Too many parameters")

    @before(Tracking, "search_runs")
    @before(Tracking, "search_experiments")
    def _(given):
        require(len(given.get("experiment_ids", ())) <= MOST_EXPERIMENT_IDS, "Too many experiment_ids")
        require(given["max_results"] <= LARGEST_PAGE, "max_results is too large")
        given["max_results"] = min(given["max_results"], SERVED_PAGE)

    @before(Registry, "search_registered_models")
    def _(given):
        _require_arg_unspecified("filter_string", given["filter_string"])

    @before(Registry, "create_model_version")
    def _(given):
        require(not given["source"].endswith("/bank"), "Model passed for registration did not contain any signature")

    @before(Registry, "set_model_version_tag")
    def _(given):
        require(not set(given["tag"].key) & set(".,-=/:"), "Tag name contains one or more of the reserved characters")
        require(len(given["tag"].value) <= 1000, "Tag value is too long")
