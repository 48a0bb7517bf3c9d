"""A function of some tensors, replayed where its tape holds and run plainly elsewhere: the way into this folder."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from pgm_motion.compiling.calls import flattened, gradient_of
from pgm_motion.compiling.capture import TapeWriter
from pgm_motion.compiling.finished_tape import Program
from pgm_motion.compiling.hooks import paused, recording
from pgm_motion.compiling.nodes import NotCompiled
from pgm_motion.errors import InputError, Untraceable

MOST_PROGRAMS = 4  # one for each way through the function's branches
CHECKS = 2  # at other values than those recorded
NUDGE = 0.2
VALUE_TOLERANCE = 1e-4
GRADIENT_TOLERANCE = 2e-3  # of its largest entry
ROUNDING_MARGIN = 8  # times what rounding to single precision is seen to change
_DIFFERS = (
    "its replay differs from a plain run; does it use Python's or NumPy's random numbers, or a gradient of its own?"
)
Function = Callable[[], Sequence[Tensor]]


class ReplayResult(Protocol):
    """It lasts until the next."""

    def output(self, number: int) -> np.ndarray:
        """Flat, in double precision."""

    def gradient(self) -> np.ndarray:
        """Of the first output, by all inputs end to end."""


@dataclass
class ReplayCounts:
    """How many calls were replayed and how many ran the model's Python, and the `reason` for the last of those."""

    compiled: int = 0
    plain: int = 0
    reason: str = ""

    def ran_plainly(self, reason: str) -> None:
        self.plain += 1
        self.reason = reason


class _PlainRun:
    def __init__(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        self.outputs = outputs
        self.inputs = inputs

    def output(self, number: int) -> np.ndarray:
        return self.outputs[number].detach().cpu().numpy().astype(float).ravel()

    def gradient(self) -> np.ndarray:
        return gradient_of(self.outputs[0], self.inputs)


class Replay:
    """`function` reads the `inputs`, which are given other values for as long as a run needs them.

    Args:
        refusal: Why it is not to be compiled, if it is not.
        finds_leaves: Whether the other leaves that require a gradient, such as parameters, become inputs too.
        vary: Gives other values of the inputs, for the checks. By default those that require a gradient are nudged.
    """

    def __init__(
        self,
        function: Function,
        inputs: Sequence[Tensor],
        *,
        refusal: str = "",
        path: ReplayCounts | None = None,
        finds_leaves: bool = False,
        vary: Callable[[np.ndarray, np.random.Generator], np.ndarray] | None = None,
    ) -> None:
        self.function = function
        self.inputs = list(inputs)
        self.refusal = refusal
        self.path = path or ReplayCounts()
        self.finds_leaves = finds_leaves
        self.vary = vary or self._nudged
        self.programs: list[Program] = []
        self.read: list[Tensor] = []  # the constants from outside, which the tapes have copied
        self._misses = 0
        self._last_cause = ""

    def __call__(self, values: np.ndarray) -> ReplayResult:
        """At these values of the inputs, end to end."""
        if not self.programs and not self.refusal:
            self.record(values)
        if run := self.replayed(values):
            return run
        self.path.ran_plainly(self.reason)
        if self.count_miss():
            self.record(values)
        return self._plain(values)

    def count_miss(self) -> bool:
        """Count a call that no tape held for, and say whether to record one: at the 1st, 2nd, 4th and so on."""
        self._misses += 1
        return self._misses.bit_count() == 1 and len(self.programs) < MOST_PROGRAMS and not self.refusal

    @property
    def reason(self) -> str:
        """Why the last call was not replayed."""
        return self.refusal or self._last_cause

    def values(self) -> np.ndarray:
        """Those that the inputs have now."""
        with torch.no_grad():
            return flattened(self.inputs).cpu().numpy()

    def replayed(self, values: np.ndarray) -> Program | None:
        """A tape that does not hold takes back its random numbers, which may be why it does not."""
        for program in self.programs:
            random_state = torch.get_rng_state() if program.is_random else None
            cause = program.forward(values)
            if cause is None:
                self.path.compiled += 1
                return program
            self._last_cause = cause
            if random_state is not None:
                torch.set_rng_state(random_state)
        return None

    def record(self, values: np.ndarray) -> None:
        """Add a tape for the branches taken at these values, and check it there and elsewhere."""
        self._write(values)
        try:
            with torch.random.fork_rng(devices=()):
                self.programs.append(self._checked_program())
        except (NotCompiled, Untraceable) as refusal:
            self.refuse(str(refusal))
        except (InputError, torch.linalg.LinAlgError):  # impossible values, at which the plain run will say so
            return
        except (RuntimeError, ValueError, TypeError, LookupError) as error:  # a plain run raises it too, if it is real
            self.refuse(f"recording it failed: {error}")

    def refuse(self, reason: str) -> None:
        self.refusal = reason
        self.programs = []

    def confirm(self, values: np.ndarray) -> bool:
        """Check the tapes again. If one is wrong now, warn, and run plainly from here on."""
        if all(self._agrees(program, values) is not False for program in self.programs):
            return True
        self.refuse("the model changed after it was compiled, in a way that could not be seen")
        message = f"{self.refusal}, so the results since its last check are of the model as it was; use compiled=False"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return False

    def _checked_program(self) -> Program:
        recorder = TapeWriter(self.inputs, self.finds_leaves)
        with torch.enable_grad():
            program, outputs = _recorded(self.function, recorder)
        if self.programs and len(recorder.inputs) > len(self.inputs):
            raise NotCompiled("its branches use different parameters")
        self.inputs = recorder.inputs
        values = self.values()
        as_recorded = _matches(program, values, _results(_PlainRun(outputs, self.inputs), len(outputs)))
        if as_recorded is None:  # single and double precision differ on a number that Python read
            raise NotCompiled(program.forward(values) or _DIFFERS)
        rng = np.random.default_rng(0)
        elsewhere = (self._agrees(program, self.vary(values, rng)) for _ in range(CHECKS))
        if not as_recorded or False in elsewhere:
            raise NotCompiled(_DIFFERS)
        self.read += recorder.read
        return program

    def _agrees(self, program: Program, values: np.ndarray) -> bool | None:
        """None if the tape does not claim to hold there, or the function refuses those values."""
        before = self.values()
        try:
            with torch.random.fork_rng(devices=()):
                expected = _results(self._plain(values), len(program.outputs))
        except Untraceable:  # its sites are no longer the same
            return None if program.forward(values) else False
        except (ValueError, RuntimeError, IndexError):
            return None
        finally:
            self._write(before)
        return _matches(program, values, expected)

    def _plain(self, values: np.ndarray) -> _PlainRun:
        self._write(values)
        with torch.enable_grad():
            return _PlainRun(self.function(), self.inputs)

    def _write(self, values: np.ndarray) -> None:
        pieces = torch.from_numpy(values).split([tensor.numel() for tensor in self.inputs]) if self.inputs else ()
        for tensor, piece in zip(self.inputs, pieces, strict=True):
            tensor.data.copy_(piece.view(tensor.shape))  # unseen by autograd, as other graphs may hold the tensor

    def _nudged(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        moves = np.repeat([t.requires_grad for t in self.inputs], [t.numel() for t in self.inputs])
        return (values + NUDGE * moves * rng.normal(size=len(values))).astype(np.float32).astype(float)


def sketch(function: Function, inputs: Sequence[Tensor]) -> Program | None:
    """A tape that is only to be looked at, and so is not checked. Any parameters are its last inputs."""
    try:
        return _recorded(function, TapeWriter(inputs, finds_leaves=True))[0]
    except NotCompiled:
        return None


def _recorded(function: Function, recorder: TapeWriter) -> tuple[Program, Sequence[Tensor]]:
    with torch.random.fork_rng(devices=()), recording(recorder):
        outputs = function()
        with paused():
            nodes = [recorder.nodes(output).ids.ravel().copy() for output in outputs]
    recorder.undo_side_effects()
    return Program(recorder, nodes), outputs


def _results(run: ReplayResult, outputs: int) -> list[np.ndarray]:
    """The outputs and, last, any gradient."""
    values = [run.output(number) for number in range(outputs)]
    has_gradient = values[0].size == 1 and np.isfinite(values[0]).all()
    return [*values, run.gradient() if has_gradient else np.empty(0)]


def _matches(program: Program, values: np.ndarray, expected: list[np.ndarray]) -> bool | None:
    """None if the tape does not claim to hold. The tape has double precision, and a model seldom does."""
    replays = []
    for in_single in (True, False):
        with torch.random.fork_rng(devices=()):
            cause = program.forward(values, in_single)
        replays.append(_results(program, len(program.outputs)))
    if cause:
        return None
    *outputs, gradient = zip(expected, *replays, strict=True)
    with np.errstate(invalid="ignore"):
        return all(_are_close(*output) for output in outputs) and _are_close_gradients(*gradient)


def _are_close(plain: np.ndarray, rounded: np.ndarray, replayed: np.ndarray) -> bool:
    if plain.shape != replayed.shape:
        return False
    allowed = VALUE_TOLERANCE * (1 + np.abs(replayed)) + ROUNDING_MARGIN * np.nan_to_num(np.abs(rounded - replayed))
    is_close = (np.abs(plain - replayed) <= allowed) & np.isfinite(replayed)
    return bool((is_close | np.isclose(plain, rounded, equal_nan=True) | (plain == replayed)).all())


def _are_close_gradients(plain: np.ndarray, rounded: np.ndarray, replayed: np.ndarray) -> bool:
    """Torch's may have NaN from a branch that was not taken."""
    if not plain.size or plain.shape != rounded.shape or plain.shape != replayed.shape:
        return True
    allowed = GRADIENT_TOLERANCE * (1 + np.abs(replayed).max()) + ROUNDING_MARGIN * np.abs(rounded - replayed).max()
    return bool(((np.abs(plain - replayed) <= allowed) | ~np.isfinite(plain) | np.isnan(allowed)).all())
