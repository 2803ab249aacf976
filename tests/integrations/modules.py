"""A Lightning module as users write them."""

import torch
from lightning.pytorch import LightningModule
from transformers import AutoModelForCausalLM

from tests.models import save_tiny

TEXTS = [{"input_ids": tokens, "labels": tokens} for tokens in torch.arange(2, 130).reshape(16, 8)]


class TinyModule(LightningModule):
    def __init__(self, folder):
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(save_tiny(folder)).train()

    def training_step(self, batch):
        return self.model(**batch).loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
