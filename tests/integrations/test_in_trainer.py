"""Real training runs in one process, whose scores reach the trainer's own log and steer it."""

import json
import random
import re
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from transformers import EarlyStoppingCallback, Trainer, TrainingArguments

import tinyops
from tests.banks import points, steps, tiny_items
from tests.integrations.modules import TEXTS, TinyModule
from tests.models import CORPUS, save_tiny, tiny_model, tiny_tokenizer
from tests.processes import wait_until
from tests.trackers import tensorboard_points, tensorboard_view, wandb_points
from tinyops.errors import InputError
from tinyops.integrations.transformers import TinyopsCallback
from tinyops.protocols.protocol import Protocol
from tinyops.workflows.drift.new_models import choose_models

pytestmark = pytest.mark.servers
MEAN = "tinyops/mean/gp_irt"


def run_in(said):
    (run_id,) = re.findall(r"tinyops: scoring .* run (\w{32}): ", said)
    return run_id


def trainer_for(folder, callbacks, model=None, **options):
    options = {"max_steps": 6, "save_steps": 2, "logging_steps": 1, "per_device_train_batch_size": 2} | options
    arguments = TrainingArguments(folder, use_cpu=True, disable_tqdm=True, **options)
    parts = {"train_dataset": TEXTS, "eval_dataset": TEXTS[:2], "processing_class": tiny_tokenizer()}
    return Trainer(model or tiny_model(), arguments, callbacks=callbacks, **parts)


def scripted(scores, step=lambda: 0):
    """Options under which the script's own grader gives every item one of these scores at steps 0, 2, 4 and so on."""

    def grade(item, output):
        random.random()
        return scores[step() // 2]

    scoring = {"kind": "generation", "max_tokens": 2, "grader": tinyops.register_grader(grade, "scripted", "1")}
    protocol = Protocol(name="own", prompt="{{ question }}", scoring=scoring)
    return {"items": tiny_items().tail(4), "protocol": protocol, "devices": "trainer"}


@pytest.mark.parametrize(("method", "has_gpu"), [("SFT", False), ("SFT", True), ("GRPO", True)])
def test_the_readmes_line_under_trl_reaches_wandb_and_tensorboard(
    method, has_gpu, services, tiny_bank, tmp_path, monkeypatch, capfd
):
    import trl
    import wandb
    from datasets import Dataset

    line = re.search(r"TinyopsCallback\(.*?\)", (Path(__file__).parents[2] / "README.md").read_text())[0]
    # Only the bank is another, since the benchmark's text is on the hub.
    callback = eval(line.replace("arc_challenge", str(tiny_bank)))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0" * has_gpu)  # which chooses the default place
    monkeypatch.setenv("WANDB_DIR", str(tmp_path))
    options = {"max_steps": 4, "save_steps": 2, "logging_steps": 1, "report_to": ["wandb", "tensorboard"]}
    options |= {"per_device_train_batch_size": 2, "learning_rate": 0.02, "use_cpu": True, "bf16": False}
    parts = {"train_dataset": Dataset.from_dict({"text" if method == "SFT" else "prompt": CORPUS * 4})}
    if method == "GRPO":
        options |= {"num_generations": 2, "max_completion_length": 4}
        parts["reward_funcs"] = lambda completions, **_: [float(len(text)) for text in completions]
    arguments = getattr(trl, f"{method}Config")(str(tmp_path / "out"), **options)
    try:
        getattr(trl, f"{method}Trainer")(
            str(save_tiny(tmp_path / "base")), args=arguments, callbacks=[callback], **parts
        ).train()
    finally:
        wandb.finish()
        wandb.teardown()
    run_id = run_in(said := capfd.readouterr().err)
    scores = points(services, run_id)
    assert [step for step, _ in scores] == [0] * has_gpu + [2, 4]
    assert len(re.findall(r"tinyops: Step \d", said)) == len(scores)
    assert ("of the wall time" in said) == has_gpu
    rows = wandb_points(tmp_path)
    assert sorted((row["train/global_step"], row[f"eval/{MEAN}"]) for row in rows if f"eval/{MEAN}" in row) == scores
    assert dict(tensorboard_points(tmp_path / "out", f"eval/{MEAN}")) == pytest.approx(dict(scores))
    state = json.loads((tmp_path / "out" / ("checkpoint-4" * has_gpu) / "trainer_state.json").read_text())
    assert sorted((one["step"], one[f"eval_{MEAN}"]) for one in state["log_history"] if f"eval_{MEAN}" in one) == scores
    # The trainer's own entries are whole, and the run that tinyops made has the loss.
    losses = [one for one in state["log_history"] if "loss" in one]
    assert all("entropy" in one for one in losses)
    assert points(services, run_id, "loss") == [(step, losses[step - 1]["loss"]) for step in (1, 2, 3, 4)]


def test_tensorboard_shows_every_score_though_the_newest_comes_first(tmp_path, monkeypatch):
    late = [[], [(4, {"mean/gp_irt": 0.5})], [(2, {"mean/gp_irt": 0.25})]]
    monkeypatch.setattr("tinyops.integrations.places.Companion", Mock())
    monkeypatch.setattr("tinyops.integrations.places.BesideTrainer.new_scores", lambda _: late.pop(0) if late else [])
    trainer_for(tmp_path, [TinyopsCallback("starter", devices="cpu")], report_to="tensorboard").train()
    with tensorboard_view(next(tmp_path.glob("runs/*"))) as shown:
        wait_until(lambda: shown(".", f"eval/{MEAN}") == [(2, 0.25), (4, 0.5)], seconds=30)


def test_scores_choose_the_best_checkpoint_and_stop_training_even_if_one_fails(tmp_path):
    grading = scripted([0.1, 0.5, 0.9, 0.2, "no score"], lambda: trainer.state.global_step)
    callbacks = [EarlyStoppingCallback(2), TinyopsCallback(wait=False, **grading)]
    options = {"eval_strategy": "steps", "eval_steps": 2, "load_best_model_at_end": True, "max_steps": 20}
    trainer = trainer_for(tmp_path, callbacks, metric_for_best_model=MEAN, **options)
    trainer.train()
    state = trainer.state
    assert (state.global_step, state.best_global_step, state.best_metric) == (8, 4, pytest.approx(0.9))


def test_the_best_checkpoint_is_kept_without_an_evaluation_set(tmp_path):
    callback = TinyopsCallback(wait=False, **scripted([0.1, 0.9, 0.5, 0.2], lambda: trainer.state.global_step))
    trainer = trainer_for(tmp_path, [callback], metric_for_best_model=MEAN, save_total_limit=1)
    trainer.train()
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint-2"]


@pytest.mark.parametrize(("devices", "said"), [("trainer", "such as tinyops/colours/gp_irt"), ("cpu", "too late")])
def test_a_metric_that_will_not_come_is_refused_at_the_start(tiny_bank, tmp_path, devices, said):
    trainer = trainer_for(tmp_path, [TinyopsCallback(tiny_bank, devices=devices)], metric_for_best_model="tinyops/arc")
    with pytest.raises(InputError, match=said):
        trainer.train()
    assert trainer.state.global_step == 0


def test_a_resumed_training_goes_on_in_its_run_whose_checkpoints_other_commands_know(
    cli, services, tiny_bank, tmp_path, capfd
):
    for last, resumed in ((4, None), (8, True)):
        trainer = trainer_for(tmp_path, [TinyopsCallback(tiny_bank, every=3)], max_steps=last, save_steps=4)
        trainer.train(resume_from_checkpoint=resumed)
        run_id = run_in(capfd.readouterr().err)
    assert cli("watch", tmp_path, "--bank", tiny_bank, "--run-id", run_id, "--once").exit_code == 0
    assert steps(services, run_id) == [0, 3, 4, 6, 8]
    assert [one["step"] for one in trainer.state.log_history if f"eval_{MEAN}" in one] == [0, 3, 4, 6, 8]
    assert services.run_log(run_id).records()[-1].result.since_start.since == 0
    compared = cli("compare", f"runs:/{run_id}", "--json")
    assert set(re.findall(r"step \d", compared.stdout)) == {"step 4", "step 8"}
    bank, log = tinyops.load_bank(tiny_bank), services.run_log(run_id)
    for_refit = choose_models(services, bank, {log: 0}, [])
    assert [Path(source.name).name for _, source in for_refit.to_ask] == ["checkpoint-8", "checkpoint-4"]
    save_tiny(tmp_path / "checkpoint-8", seed=3)
    assert "no longer holds" in cli("compare", f"runs:/{run_id}").stderr


def test_a_graders_random_numbers_and_a_compiled_graph_leave_no_trace(tmp_path):
    def train(callbacks):
        model, graphs = tiny_model(attention_dropout=0.3).train(), []
        model.model.layers[0].mlp.compile(backend=lambda graph, _: graphs.append(graph) or graph)
        torch.compiler.reset()
        trainer_for(tmp_path, callbacks, model, learning_rate=0.02).train()
        weights = torch.cat([parameter.flatten() for parameter in model.parameters()]).tolist()
        return weights, random.random(), len(graphs), model.config._attn_implementation

    assert train([TinyopsCallback(wait=False, **scripted([0.5]))]) == train([])


def test_the_scripts_grader_and_items_reach_a_watcher(services, run_id, tmp_path):
    trainer_for(tmp_path, [TinyopsCallback(run_id=run_id, **scripted([0.25]) | {"devices": "cpu"})]).train()
    assert points(services, run_id) == [(step, pytest.approx(0.25)) for step in (2, 4, 6)]


def test_lightning_is_scored_in_the_trainer_and_steered_by_it(services, tmp_path, capfd):
    from lightning.pytorch import Trainer, callbacks, loggers

    from tinyops.integrations.lightning import TinyopsCallback

    saver = callbacks.ModelCheckpoint(tmp_path, monitor=MEAN, mode="max", every_n_train_steps=2)
    stopper = callbacks.EarlyStopping(MEAN, mode="max", patience=1)
    scores = [0.1, "no score", 0.9, 0.3, 0.2]
    trainer = Trainer(
        max_steps=20,
        accelerator="cpu",
        default_root_dir=tmp_path,
        log_every_n_steps=4,
        logger=loggers.TensorBoardLogger(tmp_path),
        callbacks=[stopper, saver, TinyopsCallback(**scripted(scores, lambda: trainer.global_step))],
    )
    trainer.fit(TinyModule(tmp_path / "base"), torch.utils.data.DataLoader(TEXTS, batch_size=4))
    run_id, expected = run_in(capfd.readouterr().err), dict(zip(range(0, 10, 2), scores, strict=True))
    assert (trainer.global_step, Path(saver.best_model_path).name) == (8, "epoch=0-step=4.ckpt")
    del expected[2]
    assert dict(points(services, run_id)) == pytest.approx(expected)
    assert dict(tensorboard_points(tmp_path, MEAN)) == pytest.approx(expected)
    assert steps(services, run_id, "loss") == [4, 8]
