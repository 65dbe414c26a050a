"""Seeded random sampling. It always runs on the CPU, so a seed gives one sequence on any device."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor


def make_generator(*seed_parts: int) -> torch.Generator:
    """Return a generator seeded from `seed_parts`, such as a run's seed and an epoch.

    With one generator per epoch, a resumed run reproduces an uninterrupted one.
    """
    return torch.Generator().manual_seed(
        int(np.random.SeedSequence(seed_parts).generate_state(1)[0])
    )


@contextmanager
def seed_weight_initialization(seed: int) -> Iterator[None]:
    """Seed torch's global CPU generator with `seed` inside the block, and restore it afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def sample_cyclically(items: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Return `count` rows of `items`, cycling through one permutation drawn from `generator`."""
    repeat_count = math.ceil(count / len(items))
    return items[torch.randperm(len(items), generator=generator).repeat(repeat_count)[:count]]


def sample_from_cdf(cdf: Tensor, generator: torch.Generator) -> Tensor:
    """Return one index for each row of the unnormalized `cdf`, drawn with `generator`.

    This takes one random number per row, whereas `torch.multinomial` takes one per category.
    """
    quantile = 1 - torch.rand(len(cdf), 1, generator=generator)
    return torch.searchsorted(cdf, quantile * cdf[:, -1:]).squeeze(1)
