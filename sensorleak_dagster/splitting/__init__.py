"""Splits and folds that obey a policy. docs/splitting.md describes the method."""

from sensorleak_dagster.splitting.folds import PolicyCV
from sensorleak_dagster.splitting.labels import SplitLabels, make_split, split_labels

__all__ = ["PolicyCV", "SplitLabels", "make_split", "split_labels"]
