"""Making the next items on other threads, while the caller works on the one before."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def prefetch(items: Iterator[T], large: Callable[[T], bool] = lambda _: False) -> Iterator[T]:
    """The item after a `large` one is made only when it is asked for, to save memory."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            if waits := large(item):
                yield item
            coming = pool.submit(next, items, None)
            if not waits:
                yield item
            del item


def mapped(
    work: Callable[[T], R],
    items: Iterable[T],
    threads: int = 2,
    large: Callable[[T], bool] = lambda _: False,
) -> Iterator[R]:
    """Like `map`. Unlike a pool's own, it holds no more results than it has threads.

    Nothing is started after a `large` item until its result has been used.
    """
    coming: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            coming.append(pool.submit(work, item))
            while len(coming) > (0 if large(item) else threads):
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
