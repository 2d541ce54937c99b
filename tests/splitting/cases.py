"""Tables whose leak has a known cost."""

import numpy as np
import pandas as pd


def at_random(table, seed=0):
    return table.assign(split=np.where(np.random.default_rng(seed).random(len(table)) < 0.2, "test", "train"))


def offset_subjects(seed=0, subjects=20, rows=200, offset=3):
    """The label is the sign of a signal. One feature adds each subject's offset to it, and one gives the offset."""
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(subjects), rows)
    signal, offsets = rng.normal(size=len(subject)), rng.normal(0, offset, subjects)[subject]
    return pd.DataFrame(
        {
            "subject": subject,
            "reading": signal + offsets,
            "baseline": offsets + rng.normal(0, 0.1, len(subject)),
            "label": (signal > 0).astype(int),
        }
    )


def no_group_effect(seed, rows=400, numbers=False):
    """Independent rows, with roles that have nothing to do with them."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    signal = table["a"] + table["b"] * table["c"] + rng.normal(0, 0.7, rows)
    return table.assign(
        subject=rng.integers(0, rng.choice([5, 20, 60]), rows),
        time=np.arange(rows),
        label=signal if numbers else signal > rng.choice([0, 1]),
    )


def noise(seed=0, rows=100, columns=5000):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("gene_")
    return table.assign(label=rng.permutation(np.arange(rows) % 2))


def smartwatch(overlap):
    """Summaries of 100-sample windows of the recordings of Burns et al. 2018."""
    from seglearn.datasets import load_watch

    watch, rows = load_watch(), []
    for samples, label, subject in zip(watch["X"], watch["y"], watch["subject"], strict=True):
        windows = np.lib.stride_tricks.sliding_window_view(samples, 100, axis=0)[:: round(100 * (1 - overlap))]
        summaries = np.hstack([summary(windows, axis=2) for summary in (np.mean, np.std, np.min, np.max)])
        rows.append(pd.DataFrame(summaries).add_prefix("f").assign(label=label, subject=subject))
    return pd.concat(rows, ignore_index=True)


def uneven_groups(seed):
    """Subjects of unequal size, each with its own mix of skewed classes."""
    rng = np.random.default_rng(seed)
    subjects, classes = rng.choice([10, 30, 100, 400]), rng.choice([2, 3, 6])
    sizes = rng.lognormal(3, 0.8, subjects).astype(int) + 1
    mixes = rng.dirichlet(rng.choice([0.3, 3]) / np.arange(1, classes + 1), subjects)
    labels = [rng.choice(classes, size, p=mix) for size, mix in zip(sizes, mixes, strict=True)]
    return pd.DataFrame({"subject": np.repeat(np.arange(subjects), sizes), "label": np.concatenate(labels)})


def imbalance(table, heldout):
    """Half the summed differences between the class shares of the held-out rows and of all rows."""
    shares = (labels.value_counts(normalize=True) for labels in (table["label"], table["label"][heldout]))
    return pd.Series.sub(*shares, fill_value=0).abs().sum() / 2
