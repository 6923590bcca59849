"""Use every core for work that holds the GIL or an OpenGL context."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

from mjx_mm.util.threads import cores


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    os.environ.setdefault("LP_NUM_THREADS", "0")  # Mesa's software renderer would start a thread for each core.
    os.environ["JAX_PLATFORMS"] = "cpu"  # Each worker would reserve most of a GPU's memory.


def map_in_processes[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Yield the results in order. The processes are spawned, since JAX hangs after a fork."""
    worker_count = min(cores(), len(items))
    if worker_count < 2:
        yield from map(function, items)
        return
    other_children = set(multiprocessing.active_children())
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), _initialize_worker) as executor:
        try:
            yield from executor.map(function, items)
        except BaseException:  # The executor would otherwise wait for the running calls.
            for worker in set(multiprocessing.active_children()) - other_children:
                worker.terminate()
            raise
