"""Where work runs: on this machine's cores, or on a Dask cluster."""

import os
import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from numba import config

from pgm_motion.errors import InputError
from pgm_motion.plumbing.extras import import_extra

Item = TypeVar("Item")
Result = TypeVar("Result")
CONNECT_SECONDS = 10
_client: ContextVar[Any] = ContextVar("client", default=None)


def cores() -> int:
    """The cores that this process may use; NUMBA_NUM_THREADS lowers it."""
    return int(config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map over this machine's cores. It suits steps that are too small to send anywhere."""
    with ThreadPoolExecutor(cores()) as pool:
        yield from _in_order(lambda item: pool.submit(function, item), items, 2 * cores())


def spread(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map over the cluster, inside `cluster`, or else as `in_parallel` does. The function must change nothing."""
    return in_parallel(function, items) if _client.get() is None else _on_cluster(_client.get(), function, items)


def clustered() -> bool:
    return _client.get() is not None


def for_workers(path: str | os.PathLike) -> Path:
    """A cluster's workers share our files, but not our working folder."""
    return Path(path).absolute() if clustered() else Path(path)


@contextmanager
def cluster(scheduler: Any) -> Iterator[None]:
    """Send `spread` to a Dask client or a scheduler's address. None changes nothing."""
    with ExitStack() as stack:
        if scheduler is not None:
            client = stack.enter_context(_connect(scheduler)) if isinstance(scheduler, str) else scheduler
            if not client.nthreads():
                warnings.warn("the cluster has no workers yet; waiting for one", stacklevel=3)
            stack.callback(_client.reset, _client.set(client))
        yield


def _connect(address: str) -> Any:
    distributed = import_extra("distributed", "dask", "a cluster")
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address!r}: {error}") from None


def _on_cluster(client: Any, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """The function is a task's result, not scattered data, so the scheduler can make it again if its worker dies."""
    from cloudpickle import dumps
    from distributed import KilledWorker

    def submit(call: Callable, *arguments: object) -> Any:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # that the task is large
            return client.submit(call, *arguments, pure=False)

    shared = submit(pickle.loads, dumps(function))
    ahead = 2 * max(8, sum(client.nthreads().values()))
    try:
        yield from _in_order(lambda item: submit(_apply, shared, dumps(item)), items, ahead)
    except KilledWorker as error:
        raise InputError("one task killed several workers in turn; they may need more memory") from error


def _apply(function: Callable[[Any], Result], pickled: bytes) -> Result:
    return function(pickle.loads(pickled))


def _in_order(submit: Callable[[Item], Any], items: Iterable[Item], ahead: int) -> Iterator[Any]:
    """Only a few are computed ahead, so that memory stays flat."""
    pending: deque = deque()
    for item in items:
        pending.append(submit(item))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def check_cpu(device: str, what: str) -> None:
    if device.lower() != "cpu":
        raise InputError(
            f"{what} is compiled for the CPU, and cannot use the device {device!r}; only `label` can, with the recipe "
            "'junction-tree', 'loopy', 'centroid-em' or 'dynamic-programming'"
        )
