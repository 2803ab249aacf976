import json

from tests.banks import steps
from tests.models import save_tiny
from tinyops.demo.run import MAIN


def test_the_demo_runs_twice_in_a_store_of_its_own(cli, make_services, tmp_path):
    """On a tiny model. benchmarks/ has the real one's time and scores."""
    arguments = "demo", "--out", tmp_path / "demo", "--model", save_tiny(tmp_path / "model")
    assert "mlflow ui --backend-store-uri" in cli(*arguments).stdout
    found = json.loads(cli(*arguments, "--json").stdout)
    services = make_services(tracking_uri=f"sqlite:///{tmp_path}/demo/mlflow.db")
    assert steps(services, found["run_id"]) == list(MAIN.saved_steps)
    assert steps(services, found["run_id"], "loss") == list(range(1, MAIN.saved_steps[-1] + 1))
    assert services.store.run(found["run_id"]).info.status == "FINISHED"
    assert len({one["fingerprint"] for one in found["scored"]}) == len(MAIN.saved_steps)
    assert found["scored"][-1]["since_start"]["since"] == 0
    assert found["compare"]["finding"]
