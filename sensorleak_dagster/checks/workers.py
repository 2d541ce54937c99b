"""Many model fits on all cores, with a progress bar in a terminal."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def run_all(title: str, work: Callable[[Any], T], tasks: Sequence[Any], *, backend: str = "threading") -> list[T]:
    """The results in the order of the tasks. `backend` is joblib's."""
    from joblib import Parallel, delayed

    results: Iterable[T] = Parallel(-1, backend=backend, return_as="generator")(delayed(work)(task) for task in tasks)
    if sys.stderr is not None and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
            return list(progress.track(results, len(tasks), description=title))
    return list(results)
