"""The demo's model is fine-tuned on generated examples."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

from tinyops.demo.items import PROTOCOLS
from tinyops.protocols.prompts import Prompter
from tinyops.records import Item

_IGNORED = -100
FROZEN_SHARE = 0.5
"""This share of the layers, from the first, is not trained, which saves their backward pass."""


class FineTuning:
    """A model with its optimiser and its stream of examples."""

    def __init__(self, model: Path, examples: Iterator[Item], learning_rate: float, batch_size: int = 18) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(model)
        self._model = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        self._model.get_input_embeddings().requires_grad_(False)
        self._model.get_output_embeddings().requires_grad_(False)
        layers = getattr(self._model.base_model, "layers", torch.nn.ModuleList())
        layers[: int(FROZEN_SHARE * len(layers))].requires_grad_(False)
        trained = [parameter for parameter in self._model.parameters() if parameter.requires_grad]
        self._optimizer = torch.optim.AdamW(trained, lr=learning_rate, fused=True)
        self._warm_up = torch.optim.lr_scheduler.LinearLR(self._optimizer, start_factor=0.25, total_iters=3)
        self._examples, self._batch_size = examples, batch_size

    def step(self) -> float:
        """Learn from one batch, and return its loss on the answers' tokens."""
        pairs = [self._tokenise(item) for item in islice(self._examples, self._batch_size)]
        inputs = pad_sequence([torch.tensor(question + answer[:-1]) for question, answer in pairs], batch_first=True)
        targets = [torch.tensor([_IGNORED] * (len(question) - 1) + answer) for question, answer in pairs]
        labels = pad_sequence(targets, batch_first=True, padding_value=_IGNORED)
        # Padding stands after the text, where a causal model never looks. Only answers get logits.
        hidden = self._model.base_model(inputs, use_cache=False).last_hidden_state[labels != _IGNORED]
        loss = torch.nn.functional.cross_entropy(
            self._model.get_output_embeddings()(hidden), labels[labels != _IGNORED]
        )
        loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._warm_up.step()
        return loss.item()

    def save(self, folder: Path) -> None:
        """Save the model and its tokenizer."""
        self._model.save_pretrained(folder)
        self._tokenizer.save_pretrained(folder)

    def _tokenise(self, item: Item) -> tuple[list[int], list[int]]:
        protocol = PROTOCOLS[item.scenario]
        prompt = Prompter(protocol)(item)
        question, answer = protocol.scoring.solved(prompt.question, item.fields)
        texts = [prompt.text(question), f"{protocol.delimiter}{answer}\n"]
        question_tokens, answer_tokens = self._tokenizer(texts, add_special_tokens=False)["input_ids"]
        return question_tokens, answer_tokens
