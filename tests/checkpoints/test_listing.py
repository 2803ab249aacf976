"""Every folder that holds a model is listed at its own step, or is named with the reason."""

import json

import pytest

from tinyops.checkpoints.listing import list_saved

MODEL = ("config.json", "model.safetensors")


def write(root, *folders, files=MODEL, **state):
    for folder in folders:
        for name in files:
            (path := root / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(folder)
        if state:
            (root / folder / "trainer_state.json").write_text(json.dumps(state))


def listed(root, earlier=()):
    saved, skipped = list_saved(str(root), earlier)
    return {one.step: one.fault or one.name for one in saved}, {one.name: one.cause for one in skipped}


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (
            ["llama-iter1-checkpoint-500", "llama-iter1-checkpoint-900"],
            {500: "llama-iter1-checkpoint-500", 900: "llama-iter1-checkpoint-900"},
        ),
        (["ckpt_2024-05-01_step_300"], {300: "ckpt_2024-05-01_step_300"}),
        *(
            ([name], {500: name})
            for name in (
                *("checkpoint-500-warmup_steps100", "step_500_of_max_steps_1000", "steps_500"),
                *("ckpt_240501_iter_500", "checkpoint_20240501123000_iter_500", "ckpt_05-01-2024_iter_500"),
            )
        ),
        (["step_240501", "step_5_reward_0.5"], {240501: "step_240501", 5: "step_5_reward_0.5"}),
        (["epoch_0", "checkpoint-epoch-3"], {0: "epoch_0", 3: "checkpoint-epoch-3"}),
        (["global_step_10/actor/huggingface", "global_step_10/critic/huggingface"], {10: "global_step_10"}),
        (["global_step_10/actor/model/huggingface"], {10: "global_step_10"}),
        (["step_500/policy", "tmp_step_600/policy"], {500: "step_500"}),
        (["step_5/policy/weights/model/consolidated"], {5: "step_5"}),
        (["huggingface/ba500"], {500: "huggingface/ba500"}),
        (["step500-hf", "step600-tmp"], {500: "step500-hf"}),
    ],
)
def test_trainers_layouts(tmp_path, folders, expected):
    write(tmp_path, *folders)
    assert listed(tmp_path) == (expected, {})
    assert all(any(path.endswith("model.safetensors") for path in one.files) for one in list_saved(str(tmp_path))[0])


def test_a_linked_checkpoint_counts_and_a_link_to_a_sibling_is_that_sibling(tmp_path):
    write(tmp_path, "elsewhere", "run/checkpoint-2", global_step=2)
    (tmp_path / "elsewhere" / "trainer_state.json").unlink()
    (tmp_path / "run" / "checkpoint-1").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "run" / "latest").symlink_to("checkpoint-2")
    (tmp_path / "run" / "checkpoint-3").symlink_to("nothing")
    assert listed(tmp_path / "run") == ({1: "checkpoint-1", 2: "checkpoint-2"}, {})


@pytest.mark.parametrize("inner", ["", "/actor/huggingface"])
def test_the_watched_folder_may_be_the_checkpoint(tmp_path, inner):
    write(tmp_path, f"global_step_7{inner}")
    assert listed(tmp_path / "global_step_7") == ({7: ""}, {})


def test_a_number_in_the_name_of_a_runs_folder_is_no_step(tmp_path):
    write(tmp_path, "from-step-900", "from-step-900/checkpoint-5", "123456")
    for folder, steps in (("from-step-900", {5: "checkpoint-5"}), ("123456", {})):
        assert listed(tmp_path / folder) == (steps, {".": "neither its name nor a trainer_state.json tells its step"})


def test_a_trainers_state_outranks_a_number_in_a_folders_name(tmp_path):
    write(tmp_path, "dpo-iter2/final", global_step=500)
    assert listed(tmp_path / "dpo-iter2") == ({500: "final"}, {})
    write(tmp_path, "out/dpo-iter2", global_step=500, best_model_checkpoint="checkpoint-400")
    assert listed(tmp_path / "out")[0] == {}
    write(tmp_path, "grpo-iter2/global_step_5/actor", files=["model_world_size_2_rank_0.pt"])
    assert listed(tmp_path / "grpo-iter2")[0] == {5: "global_step_5"}


def test_checkpoints_further_down_are_named(tmp_path):
    write(tmp_path, "project/experiment/global_step_10/actor/huggingface", "sft/checkpoint-100")
    write(tmp_path, "sft", global_step=200)
    saved, skipped = listed(tmp_path)
    assert (saved, sorted(skipped)) == ({200: "sft"}, ["project", "sft/*"])


def test_a_final_model_does_not_push_the_epochs_off_the_curve(tmp_path):
    write(tmp_path, "epoch_1", "epoch_2")
    write(tmp_path, "final", global_step=500)
    assert listed(tmp_path) == ({1: "epoch_1", 2: "epoch_2"}, {"final": "it counts steps, and the others count epochs"})


def test_the_plainest_name_has_the_step_even_after_it_is_deleted(tmp_path):
    write(tmp_path / "a", "checkpoint-20", "final", "checkpoint-20-ema", "checkpoint-20-int8", global_step=20)
    saved, skipped = listed(tmp_path / "a")
    assert (saved, sorted(skipped)) == ({20: "checkpoint-20"}, ["checkpoint-20-ema", "checkpoint-20-int8", "final"])
    write(tmp_path / "b", "final", global_step=20)
    assert listed(tmp_path / "b") == ({20: "final"}, {})
    earlier = list_saved(str(tmp_path / "a"))[0]
    assert listed(tmp_path / "b", earlier) == ({}, {"final": "its step, 20, is that of checkpoint-20"})


def test_the_best_weights_are_not_put_at_the_last_step(tmp_path):
    write(tmp_path, "final", global_step=23, best_model_checkpoint="out/checkpoint-10")
    write(tmp_path, "checkpoint-20", global_step=20, best_model_checkpoint="out/checkpoint-10")
    saved, skipped = listed(tmp_path)
    assert (saved, "best step's weights" in skipped["final"]) == ({20: "checkpoint-20"}, True)


def test_two_equal_claims_to_a_step_are_both_named(tmp_path):
    write(tmp_path, "a-step-5", "b-step-5")
    saved, skipped = listed(tmp_path)
    assert (saved[5].startswith("a-step-5 and b-step-5 both claim"), list(skipped)) == (True, ["b-step-5"])


def test_what_belongs_on_no_curve_is_named(tmp_path):
    write(tmp_path, "step_5", "epoch_1", "step_9-ema", "merged", "old/checkpoint-7", "round2/checkpoint-7")
    write(tmp_path, "logs", files=["events.txt"])
    write(tmp_path, "global_step_3", files=["data.pt"])  # what verl's retention leaves
    saved, skipped = listed(tmp_path)
    assert (saved, sorted(skipped)) == ({5: "step_5"}, ["epoch_1", "merged", "old", "round2", "step_9-ema"])


def test_a_converted_copy_has_the_step_of_shards_that_no_engine_reads(tmp_path):
    write(tmp_path, "step500", "step600", files=["config.json", "model_and_optim/__0_0.distcp"])
    write(tmp_path, "step500-hf", "huggingface/ba700")
    write(tmp_path, ".", files=["ep0-ba700-rank0.pt", "ep0-ba800-rank0.pt"])
    steps = {500: "step500-hf", 600: "step600", 700: "huggingface/ba700", 800: "ep0-ba800-rank0.pt"}
    assert listed(tmp_path)[0] == steps
