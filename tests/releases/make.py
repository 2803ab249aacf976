"""Store a bank, a run, a gate attempt and an outbox with the tinyops that is importable, as a fixture.

Run it in a checkout of the release: python -m tests.releases.make OUT
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.banks import fit_tiny_bank
from tests.models import save_tiny
from tinyops.checkpoints.locate import Source
from tinyops.settings import load_settings
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.evaluate.checkpoints import evaluate_all
from tinyops.workflows.evaluate.score import Effort, Scoring
from tinyops.workflows.evaluate.transcript import Place
from tinyops.workflows.gate import gate
from tinyops.workflows.services import Services

out = Path(sys.argv[1]).absolute()
with tempfile.TemporaryDirectory() as scratch:
    os.chdir(home := Path(scratch))
    fit_tiny_bank().save(bank := home / "bank")
    folders = [save_tiny(home / f"step-{step}", seed=step) for step in (1, 2, 3)]
    settings = load_settings(tracking_uri="sqlite:///mlflow.db", state_dir=home / "state", cache=False, audit=3)
    with Services(settings) as services:
        client, run_id = services.store.client, services.store.new_run("training")
        for folder, full in zip(folders, (False, True), strict=False):
            list(evaluate_all(services, [folder], BankOptions(bank), run_id, effort=Effort(full=full)))
        client.create_registered_model("model")
        client.create_model_version("model", folders[1].as_uri(), run_id)
        attempt = gate(
            services, "models:/model/1", BankOptions(bank), {"rules": [{"scenario": "colours", "floor": 0.9}]}
        )
        services.outbox.send = lambda _: None  # as in an outage
        Scoring(services, BankOptions(bank).open(services)).score(Source(str(folders[2])), lambda _: Place(run_id, 3))

        runs = {}
        for name, run in (("training", client.get_run(run_id)), ("gate", client.get_run(attempt.run_id))):
            history = (client.get_metric_history(run.info.run_id, key) for key in run.data.metrics)
            metrics = [(one.key, one.value, one.timestamp, one.step) for points in history for one in points]
            tags = {key: text for key, text in run.data.tags.items() if key.startswith("tinyops")}
            runs[name] = {"params": run.data.params, "tags": tags, "metrics": metrics}
        shutil.copytree(client.download_artifacts(run_id, ""), out / "artifacts")
        shutil.copytree(services.outbox.folder / run_id, out / "outbox")
    shutil.copytree(bank, out / "bank")
    (out / "runs.json").write_text(json.dumps(runs))
    for path in out.rglob("*.json"):
        text = path.read_text().replace(scratch, "HOME_FOLDER").replace(run_id, "TRAINING_RUN")
        path.write_text(text.replace(attempt.run_id, "GATE_RUN"))
