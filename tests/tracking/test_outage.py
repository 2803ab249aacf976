import pytest

from tests.banks import steps
from tests.models import save_tiny
from tests.processes import end
from tests.servers import MlflowServer
from tinyops.checkpoints.locate import Source
from tinyops.errors import TrackingError
from tinyops.settings import SUBMITTER_VARIABLE
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.evaluate.score import Scoring
from tinyops.workflows.evaluate.transcript import Place


@pytest.mark.servers
def test_a_result_waits_on_disk_while_mlflow_is_down(make_services, tiny_bank, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with MlflowServer(tmp_path / "mlflow") as server:
        services = make_services(tracking_uri=server.wait().uri)
        run_id, scoring = services.store.new_run("outage"), Scoring(services, BankOptions(tiny_bank).open(services))
        end(server.process, patience=0)
        scoring.score(Source(str(save_tiny(tmp_path / "model"))), lambda origin: Place(run_id, 7))
        assert not services.outbox.is_empty(run_id)
        server.start()
        make_services(tracking_uri=server.wait().uri).outbox.send_leftovers()
        assert (steps(services, run_id), services.outbox.is_empty(run_id)) == ([7], True)


def test_a_job_from_another_machine_refuses_a_local_store(services, monkeypatch):
    monkeypatch.setenv(SUBMITTER_VARIABLE, "some laptop")
    with pytest.raises(TrackingError, match="on a cluster node"):
        _ = services.store
