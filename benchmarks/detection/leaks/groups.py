"""Undeclared subjects on both sides, and labels that are tied to their batch."""

import numpy as np

from benchmarks.detection.forms import Case, form, log_uniform, random_split
from benchmarks.detection.signals import as_table, group_split, readings, size


def _subjects(rng, subjects, each, strength):
    """A table in random order whose rows carry a mark of their subject, and the subject of each row."""
    columns = size(rng, 5, 30)
    subject = rng.permutation(np.arange(subjects).repeat(each))
    values = readings(rng, len(subject), columns) + strength * rng.normal(size=(subjects, columns))[subject]
    return as_table(rng, values, rng.choice([2, 6])), subject


def _split(rng, subject, leak):
    return random_split(rng, len(subject)) if leak else group_split(rng, subject)


@form("hidden_groups")
def subject_column(rng, leak):
    table, subject = _subjects(rng, size(rng, 8, 100), size(rng, 15, 50), rng.uniform(1, 2))
    names = [subject + 1, [f"S{each:03d}" for each in subject]][rng.integers(2)]
    table[rng.choice(["subject", "patient_id", "device", "unit_no"])] = names
    return Case(table.assign(split=_split(rng, subject, leak)))


@form("hidden_groups")
def column_with_a_blank_name(rng, leak):
    table, subject = _subjects(rng, size(rng, 15, 100), size(rng, 15, 50), rng.uniform(1, 2))
    codes = rng.choice(100_000, subject.max() + 1, replace=False)[subject]
    table["c"] = codes if rng.random() < 0.5 else [f"{code:x}z" for code in codes]
    return Case(table.assign(split=_split(rng, subject, leak)))


@form("hidden_groups")
def part_of_an_id(rng, leak):
    table, subject = _subjects(rng, size(rng, 40, 400), size(rng, 3, 10), rng.uniform(1.5, 3))
    repeat = table.groupby(subject).cumcount()
    template = rng.choice(["p{0}_rep{1}", "scan{1}-P{0:04d}", "data/s{0}/take_{1}.wav", "S{0:03d}T{1:02d}"])
    table[rng.choice(["sample_id", "file", "name"])] = list(map(template.format, subject, repeat))
    return Case(table.assign(split=_split(rng, subject, leak)))


@form("hidden_groups")
def subject_among_categories(rng, leak):
    """The twin has a sex, a product type and whole-numbered readings that show in the features, and inert lots."""
    table, subject = _subjects(rng, size(rng, 15, 60), size(rng, 20, 60), rng.uniform(1, 2) * leak)
    first = (table["x0"] - table["x0"].median()) / table["x0"].std()
    table["sex"] = np.where(first + rng.normal(size=len(table)) > 0, "f", "m")
    table["product"] = np.array(list("ABCDEF"))[(table["x1"].rank(pct=True) * 5.99).astype(int)]
    table["rpm"] = (first * log_uniform(rng, 3, 50) + rng.normal(size=len(table))).round()
    return Case(table.assign(lot=subject, split=random_split(rng, len(table))))


def _batches(rng, batch, label, **policy):
    columns = size(rng, 3, 15)
    values = readings(rng, len(batch), columns) + 0.5 * rng.normal(size=(batch.max() + 1, columns))[batch]
    table = as_table(rng, values).assign(plate=[f"plate {each}" for each in batch], label=label)
    table["split"] = policy.pop("split", random_split(rng, len(batch)))
    return Case(table.sample(frac=1, random_state=rng), {"target": "label", "batch": "plate", **policy})


@form("batch_confounding")
def classes_on_their_own_plates(rng, leak):
    classes = rng.integers(2, 5)
    batch = np.arange(classes * rng.integers(1, 5)).repeat(size(rng, 30, 200))
    label = np.where(rng.random(len(batch)) < rng.uniform(0.85, 1), batch % classes, rng.permutation(batch % classes))
    return _batches(rng, batch, label if leak else rng.permutation(label))


@form("batch_confounding")
def rare_class_on_one_plate(rng, leak):
    batch = np.arange(rng.integers(4, 20)).repeat(size(rng, 60, 200))
    label = np.where((batch == 0) & (rng.random(len(batch)) < rng.uniform(0.25, 1)), "sick", "well")
    return _batches(rng, batch, label if leak else rng.permutation(label))


@form("batch_confounding")
def many_tiny_batches(rng, leak):
    batch = np.arange(size(rng, 100, 800)).repeat(rng.integers(2, 5))
    label = (rng.random(batch[-1] + 1) < rng.uniform(0.1, 0.5))[batch]
    return _batches(rng, batch, label if leak else rng.permutation(label))


@form("batch_confounding")
def doses_by_plate(rng, leak):
    batch = np.arange(rng.integers(3, 20)).repeat(size(rng, 20, 100))
    dose = np.exp(batch / batch[-1] * 3 + rng.uniform(0.05, 0.5) * rng.normal(size=len(batch)))
    return _batches(rng, batch, dose if leak else rng.permutation(dose))


@form("batch_confounding")
def plates_on_both_sides(rng, leak):
    batch = np.arange(rng.integers(5, 30)).repeat(size(rng, 10, 100))
    label = rng.integers(2, size=len(batch))
    return _batches(rng, batch, label, generalize_to="new_batches", split=_split(rng, batch, leak))
