"""Each test fails when Ray moves a private name that `runtime.py` or `jobs.py` relies on."""

import inspect
from importlib import import_module

import ray
from ray._private import services

from tinyops.cluster import runtime
from tinyops.cluster.jobs import CHATTY_LOGGERS
from tinyops.settings import load_settings


def test_ray_takes_its_address_from_where_a_private_start_puts_it():
    # Setting a constant that Ray no longer reads would raise nothing, and Ray would look for a public address.
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services.get_node_ip_address)
    assert '"_node_ip_address"' in inspect.getsource(ray.init)


def test_the_address_of_the_jobs_api_is_that_of_the_dashboard(warm_pool, monkeypatch):
    monkeypatch.setattr(runtime, "is_private", lambda: False)
    settings = load_settings(ray_address="127.0.0.1:6379")
    assert runtime.jobs_address(settings) is None
    monkeypatch.setattr(type(ray._private.worker.global_worker.node), "webui_url", "127.0.0.1:8265")
    assert runtime.jobs_address(settings) == "http://127.0.0.1:8265"


def test_the_loggers_that_a_job_quiets_are_those_of_rays_modules():
    assert all(map(import_module, CHATTY_LOGGERS))
