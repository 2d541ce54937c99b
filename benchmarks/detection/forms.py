"""The interface of a generator: one form of one leak, and its clean twin."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Case:
    """A table with a `split` column, and the fields of its policy."""

    table: pd.DataFrame
    policy: dict[str, Any] = field(default_factory=dict)


Generator = Callable[[np.random.Generator, bool], Case]


@dataclass(frozen=True)
class Form:
    check: str
    generate: Generator

    @property
    def name(self) -> str:
        return f"{self.check}/{self.generate.__name__}"

    def case(self, seed: int, leak: bool) -> Case:
        """Twins start from one random state, so they share the settings that are drawn first."""
        return self.generate(np.random.default_rng([seed, crc32(self.name.encode())]), leak)


FORMS: list[Form] = []


def form(check: str) -> Callable[[Generator], Generator]:
    """Register `generate(rng, leak)`, which draws its size, strength and noise from `rng`.

    With `leak`, `check` must find the case. Without, the case is honest in every way: no check may raise an alarm.
    """

    def register(generate: Generator) -> Generator:
        FORMS.append(Form(check, generate))
        return generate

    return register


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_split(rng: np.random.Generator, rows: int, share: float = 0.2) -> np.ndarray:
    return rng.permutation(block_split(rows, share))


def block_split(rows: int, share: float = 0.2) -> np.ndarray:
    """The last `share` of the rows is held out."""
    return np.where(np.arange(rows) < round(rows * (1 - share)), "train", "test")
