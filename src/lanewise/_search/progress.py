"""The searches' progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(function: str, shown: bool, pairs: int) -> Iterator[Callable[[int], object]]:
    """Gives a function to call with each number of pairs done."""
    if not shown:
        yield lambda _: None
        return
    try:
        from tqdm.auto import tqdm
    except ImportError:
        raise ImportError(f"{function}: progress=True needs tqdm; pip install tqdm") from None
    with tqdm(total=pairs, desc=function, unit=" pairs", unit_scale=True) as bar:
        yield bar.update
