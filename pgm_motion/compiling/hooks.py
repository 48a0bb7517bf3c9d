"""What code that may be recorded can ask of the recorder. Outside a recording, none of it does anything."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from pgm_motion.compiling.calls import StepFunction, TapeStep, TorchStep
from pgm_motion.compiling.capture import TapeWriter
from pgm_motion.compiling.escapes import Escapes

_current = threading.local()


@contextmanager
def recording(recorder: TapeWriter) -> Iterator[None]:
    _current.recorder = recorder
    try:
        with Escapes(recorder), recorder:
            yield
    finally:
        _current.recorder = None


def _active() -> TapeWriter | None:
    recorder = getattr(_current, "recorder", None)
    return recorder if recorder and not recorder.is_paused else None


def varies(tensor: Tensor) -> bool:
    """Whether it is being recorded, and may be another in a replay: a shortcut on its value would not hold there."""
    recorder = _active()
    return bool(recorder and recorder.varies(tensor))


def varies_with_data(tensor: Tensor) -> bool:
    """Whether it varies, in a recording that has more to vary than continuous values: it may then jump to zero."""
    recorder = _active()
    return bool(recorder and recorder.has_data and recorder.varies(tensor))


@contextmanager
def paused() -> Iterator[TapeWriter | None]:
    """What is made meanwhile is constant to the tape."""
    recorder = _active()
    with recorder.pause() if recorder else nullcontext():
        yield recorder


@contextmanager
def as_one_step(make_step: Callable[[], TapeStep], inputs: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Yield a list for the results of some work, which a replay has a step do in its place."""
    results: list[Tensor] = []
    with paused() as recorder:
        yield results
        if recorder:
            recorder.add_call(make_step(), recorder.end_to_end(inputs), results)


def through(step: TapeStep, inputs: Tensor) -> Tensor:
    """A step's results, differentiable in a plain run too. What watches torch's functions sees it as one of them."""
    if has_torch_function((inputs,)):
        return handle_torch_function(through, (inputs,), step, inputs)
    with as_one_step(lambda: step, [inputs]) as results:
        results.append(StepFunction.apply(step, inputs))
    return results[0]


def as_one_draw(draw: Callable[..., Tensor], parameters: dict[str, Tensor]) -> Tensor:
    """A sampler's result. A replay calls it again, whatever it does within."""
    with paused() as recorder:
        result = draw(**parameters)
        if recorder:
            varying = list(filter(recorder.varies, parameters.values()))
            step = TorchStep(draw, (), parameters, varying, is_in_place=False)
            recorder.add_call(step, recorder.end_to_end(varying), [result], is_random=True)
    return result
