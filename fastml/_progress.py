"""The progress bar that `verbose` shows."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress(verbose: int, total: int, unit: str) -> Iterator[Callable[[int], object]]:
    """Yield `advance(n_steps)`, which moves a bar if `verbose` and does nothing otherwise."""
    if not verbose:  # even a disabled tqdm starts a thread and creates a process lock
        yield lambda n_steps: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, unit=unit) as bar:
        yield bar.update
