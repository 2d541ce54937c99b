"""Work on all cores."""

import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import polars as pl

T = TypeVar("T")


def in_threads(work: Callable[[Any], T], tasks: Sequence[Any]) -> list[T]:
    """For work that NumPy, Polars or Arrow do without holding Python's lock."""
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(work, tasks))


def run_all(title: str, work: Callable[[Any], T], tasks: Sequence[Any], *, backend: str = "threading") -> list[T]:
    """Model fits, in the order of the tasks, with a progress bar in a terminal. `backend` is joblib's."""
    from sklearn.utils.parallel import Parallel, delayed

    # scikit-learn swaps the process's warning filters as it fits, and threads put them back in the wrong order.
    with warnings.catch_warnings(record=True):
        results = Parallel(-1, backend=backend, return_as="generator")(delayed(work)(task) for task in tasks)
        if sys.stderr is None or not sys.stderr.isatty():
            return list(results)
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
            return list(progress.track(results, len(tasks), description=title))
