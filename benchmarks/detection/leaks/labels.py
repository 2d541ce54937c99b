"""Features that give the label away. Each twin has a strong honest feature in their place."""

import numpy as np
import pandas as pd

from benchmarks.detection.forms import Case, block_split, form, log_uniform, random_split
from benchmarks.detection.signals import as_table, readings, recording, size, spoiled
from benchmarks.detection.storage import stored

_NAMES = np.array(["normal", "bearing fault", "imbalance", "misalignment", "cavitation"])


def _table(rng):
    """Readings, and a score that they partly explain."""
    values = readings(rng, size(rng), size(rng, 3, 40))
    return as_table(rng, spoiled(rng, values)), values[:, 0] + rng.normal(size=len(values))


def _classes(rng, classes=2, rarest=0.03):
    table, score = _table(rng)
    rare = max(log_uniform(rng, rarest, 0.45), 20 / len(table))
    return table, np.searchsorted(np.quantile(score, np.linspace(1 - rare, 1, classes)[:-1]), score)


def _case(rng, table, label, **suspects):
    table = table.assign(**suspects, label=label, split=random_split(rng, len(table)))
    return Case(stored(rng, table), {"target": "label"})


def _strong(rng, label):
    """A sensor whose classes lie three to six deviations apart."""
    return label * rng.uniform(3, 6) + rng.normal(size=len(label))


@form("target_leakage")
def recoded_class(rng, leak):
    table, label = _classes(rng, rng.integers(2, 5))
    codes = [np.arange(5), 1 - np.arange(5), rng.normal(size=5), np.array(list("QWERT"))][rng.integers(4)]
    return _case(
        rng,
        table,
        _NAMES[label] if rng.random() < 0.5 else label,
        suspect=codes[label] if leak else _strong(rng, label),
    )


@form("target_leakage")
def noisy_copy_of_a_class(rng, leak):
    """The twin is a switch that is wrong in a tenth of the rows or more."""
    table, label = _classes(rng, rarest=0.2)
    if leak and rng.random() < 0.5:
        return _case(rng, table, label, suspect=label + log_uniform(rng, 1e-3, 0.05) * rng.normal(size=len(label)))
    wrong = rng.permutation(len(label)) < len(label) * (rng.uniform(0, 0.008) if leak else rng.uniform(0.1, 0.3))
    return _case(rng, table, label, suspect=label ^ wrong)


@form("target_leakage")
def function_of_a_number(rng, leak):
    table, score = _table(rng)
    label = pd.Series(score * 10 + 200).round(rng.choice([0, 1, 8]))
    functions = [
        np.log1p(label.abs()),
        label * 1.8 + 32,
        label.rank(pct=True),
        1e3 / label,
        pd.qcut(label, 5, labels=False, duplicates="drop"),
        label + 0.01 * label.std() * rng.normal(size=len(label)),
    ]
    honest = label + rng.uniform(0.05, 0.3) * label.std() * rng.normal(size=len(label))
    suspect = functions[rng.integers(len(functions))] if leak else honest
    return _case(rng, table, label, suspect=suspect.mask(rng.random(len(label)) < rng.choice([0, 0.3])))


@form("target_leakage")
def filled_after_the_outcome(rng, leak):
    """The twin's field is filled about three times as often for the outcome."""
    table, label = _classes(rng)
    share = max(rng.uniform(0.3, 1), 15 / label.sum())
    filled = rng.random(len(label)) < np.where(label, share, 0 if leak else share / 3)
    values = rng.lognormal(5, 1, len(label)) if rng.random() < 0.5 else rng.choice(["J. Ames", "K. Oto"], len(label))
    return _case(rng, table, label, suspect=pd.Series(values).where(filled))


@form("target_leakage")
def filled_for_large_numbers(rng, leak):
    table, score = _table(rng)
    cause = score if leak else score + 2 * score.std() * rng.normal(size=len(score))
    filled = (cause > np.quantile(cause, rng.uniform(0.6, 0.85))) & (rng.random(len(score)) < 0.8)
    return _case(rng, table, score, suspect=pd.Series(rng.normal(size=len(score))).where(filled))


@form("target_leakage")
def flag_of_a_failure_mode(rng, leak):
    """The twin's alarm is also raised in healthy rows."""
    table, label = _classes(rng)
    raised = rng.random(len(label)) < max(rng.uniform(0.15, 0.6), 14 / label.sum()) * label
    if not leak:
        raised[rng.choice(np.flatnonzero(label == 0), raised.sum() // 3 + 2)] = True
    kinds = [raised, raised.astype(int), raised * rng.lognormal(size=len(label)), np.where(raised, "yes", "no")]
    return _case(rng, table, label, suspect=kinds[rng.integers(4)])


@form("target_leakage")
def class_name_in_text(rng, leak):
    """The twin's text names a class that was guessed beforehand, and is right half of the time or so."""
    classes = rng.integers(2, 6)
    table, label = _classes(rng, classes, rarest=0.2)
    named = label if leak else np.where(rng.random(len(label)) < 0.3, label, rng.integers(classes, size=len(label)))
    template = rng.choice(["data/{}/take_{}.wav", "Inspected: {}, ticket {}", "{}_{}"])
    texts = [template.format(_NAMES[code].replace(" ", "_").upper(), row) for row, code in enumerate(named)]
    return _case(rng, table, _NAMES[label], suspect=texts)


@form("target_leakage")
def parts_of_the_total(rng, leak):
    """In the twin, a part that is not among the features is left to predict."""
    table, _ = _table(rng)
    terms = rng.integers(2, 5)
    parts = rng.poisson(30, (len(table), terms + 1)) if rng.random() < 0.5 else rng.gamma(3, 9, (len(table), terms + 1))
    signs = np.append(rng.choice([1, 1, -1], terms - 1), [1, 0 if leak else 1])
    return _case(rng, table, parts @ signs, **{f"part_{at}": parts[:, at] for at in range(terms)})


@form("target_leakage")
def copy_among_lags(rng, leak):
    """A label that persists. The twin has its previous value, which is nearly the same."""
    rows = size(rng, 1_000, 6_000)
    values = recording(rng, rows, 4, least_memory=40)
    label = pd.Series(values[:, 0] if rng.random() < 0.5 else (values[:, 0] > np.median(values[:, 0])).astype(int))
    table = as_table(rng, values[:, 1:] + 0.3 * rng.normal(size=(rows, 3)))
    table = table.assign(t=np.arange(rows), label=label, suspect=label.shift(0 if leak else 1), split=block_split(rows))
    return Case(stored(rng, table), {"target": "label", "time": "t"})
