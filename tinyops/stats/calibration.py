"""The multidimensional IRT model of Maia Polo et al. (2024) is fitted here, by variational inference in Pyro."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import TraceMeanField_ELBO
from torch.nn.functional import binary_cross_entropy_with_logits

from tinyops.stats.gp_irt import Irt, binarise

STEPS, LEARNING_RATE = 150, 0.1
FIRST_SPREAD = 0.1
"""The standard deviation with which every variational factor starts."""
CENTRE_VARIANCE = 10
"""The prior variance of the mean of the abilities, of the discriminations and of the difficulties."""
LEAST_SLOPE = 0.05
"""The floor of the link's slope, so that an item that nearly all models solve or fail starts from finite values."""


def calibrate(scores: np.ndarray, thresholds: np.ndarray, dimensions: int, seed: int) -> Irt:
    """Fit P(right) = sigmoid(discrimination · ability − difficulty) to (models, items) scores or NaN."""
    right = binarise(scores, thresholds)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    seen = torch.as_tensor(~np.isnan(right), dtype=torch.float32, device=device)
    outcome = torch.as_tensor(np.nan_to_num(right), dtype=torch.float32, device=device)
    zero = torch.zeros((), device=device)

    def model() -> None:
        drawn = {}
        for name, start in starts.items():
            ones = torch.ones(start.shape[1], device=device)
            centre = pyro.sample(f"{name}_centre", dist.Normal(zero, CENTRE_VARIANCE**0.5 * ones).to_event(1))
            precision = pyro.sample(f"{name}_precision", dist.Gamma(ones, ones).to_event(1))
            drawn[name] = pyro.sample(name, dist.Normal(centre, precision.rsqrt()).expand(start.shape).to_event(2))
        logits = drawn["ability"] @ drawn["discrimination"].T - drawn["difficulty"].T
        pyro.factor("answers", -binary_cross_entropy_with_logits(logits, outcome, weight=seen, reduction="sum"))

    def guide() -> None:
        for site, mean in means.items():
            family = dist.LogNormal if site.endswith("precision") else dist.Normal
            pyro.sample(site, family(mean, log_spreads[site].exp()).to_event(mean.dim()))

    with torch.random.fork_rng(), pyro.validation_enabled(False), torch.enable_grad():
        torch.manual_seed(seed)
        starts = _start_from_svd(outcome, seen, dimensions)
        # Plain tensors, so that a fit leaves nothing in Pyro's global parameter store.
        means = {}
        for name, start in starts.items():
            means[f"{name}_centre"] = start.mean(0)
            means[f"{name}_precision"] = -(start.var(0, correction=0) + 2 / len(start)).log()
            means[name] = start.clone()
        log_spreads = {site: torch.full_like(mean, np.log(FIRST_SPREAD)) for site, mean in means.items()}
        learned = [tensor.requires_grad_() for tensor in (*means.values(), *log_spreads.values())]
        optimiser = torch.optim.Adam(learned, lr=LEARNING_RATE, betas=(0.9, 0.99))
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
        elbo = TraceMeanField_ELBO()
        for _ in range(STEPS):
            optimiser.zero_grad()
            elbo.differentiable_loss(model, guide).backward()
            optimiser.step()
            schedule.step()

    ability, discrimination, difficulty = (means[name].detach().cpu().numpy() for name in starts)
    return Irt(discrimination, difficulty[:, 0], ability.mean(axis=0), thresholds)


def _start_from_svd(outcome: torch.Tensor, seen: torch.Tensor, dimensions: int) -> dict[str, torch.Tensor]:
    """Return starting values: a low-rank fit to the answers, taken to logits by the link's slope at each item."""
    solved = (outcome.sum(0) + 0.5) / (seen.sum(0) + 1)
    rank = min(dimensions, *outcome.shape)
    left, size, right = torch.svd_lowrank((outcome - solved) * seen, q=rank, niter=4)
    slope = (solved * (1 - solved)).clamp(min=LEAST_SLOPE)
    root = len(outcome) ** 0.5
    padding = (0, dimensions - rank)
    return {
        "ability": torch.nn.functional.pad(left * root, padding),
        "discrimination": torch.nn.functional.pad(right * size / root / slope[:, None], padding),
        "difficulty": -solved.logit()[:, None],
    }
