"""Each test fails when a library moves a private name that an engine relies on."""

import inspect

import pytest
import torch

from tests.models import tiny_model
from tinyops.engines.catalog import make_engine
from tinyops.engines.transformers_engine import _onednn_linear
from tinyops.engines.tree import attention_of, reads_trees, share_grouped_heads
from tinyops.settings import load_settings


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
@pytest.mark.parametrize("bias", [True, False])
@torch.inference_mode()
def test_onednn_multiplies_as_a_linear_layer_does(bias):
    layer, inputs = torch.nn.Linear(8, 4, bias), torch.randn(1, 3, 8)
    torch.testing.assert_close(_onednn_linear(layer, inputs), layer(inputs))


def test_a_models_attention_can_be_read():
    model = tiny_model()
    assert attention_of(model) == "sdpa"
    share_grouped_heads(model)
    assert attention_of(model) == "tinyops_grouped"


def test_a_model_whose_own_code_calls_it_stateful_reads_no_trees():
    model = tiny_model()
    assert reads_trees(model)
    model._is_stateful = True
    assert not reads_trees(model)


@pytest.mark.vllm
def test_vllm_has_what_swaps_adapters_and_scoring_call():
    make_engine(load_settings(engine="vllm"), 0)  # sets the variables that vLLM reads on import
    from vllm import LLMEngine
    from vllm.sampling_params import MAX_LOGPROB_TOKEN_IDS
    from vllm.v1.worker.gpu_worker import Worker

    assert all(map(callable, (LLMEngine.add_lora, LLMEngine.remove_lora)))
    assert "weights_path" in inspect.signature(Worker.reload_weights).parameters
    assert MAX_LOGPROB_TOKEN_IDS > 0
