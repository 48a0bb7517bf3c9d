"""On a first run, another process compiles the naming of tracks while this one compiles the finding of them."""

import atexit
import subprocess
import sys
import threading
from functools import cache

import numpy as np

from pgm_motion.models.body.markers import sampler
from pgm_motion.models.body.markers.density import track_scores
from pgm_motion.models.body.markers.evidence import Evidence
from pgm_motion.models.body.markers.naming import name_tracks
from pgm_motion.models.body.markers.sets import MarkerSet
from pgm_motion.models.body.markers.target import target_of
from pgm_motion.models.body.markers.template import Template
from pgm_motion.models.body.markers.trial_priors import shipped_priors
from pgm_motion.plumbing import progress
from pgm_motion.plumbing.machine_code import lacks_machine_code
from pgm_motion.plumbing.workers import cores

PARTS = 8
_starting = threading.Lock()


def begin_rehearsal() -> None:
    with _starting:
        _rehearsal()


def await_rehearsal() -> None:
    """If that process has failed, this one compiles the kernels as it needs them."""
    if (other := _rehearsal()) and other.poll() is None:
        with progress.waiting(progress.COMPILING):
            other.wait()


@cache
def _rehearsal() -> subprocess.Popen | None:
    if cores() < 2 or not lacks_machine_code(sampler.__name__):
        return None
    command = [sys.executable, "-P", "-m", __name__]
    other = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    atexit.register(other.kill)
    return other


def rehearse() -> None:
    poses = np.random.default_rng(0).normal(size=(1, PARTS, 3)).repeat(3, axis=0).astype(np.float32)
    template = Template.of(poses, [str(part) for part in range(PARTS)], MarkerSet())
    evidence = Evidence.of(poses, np.ones(PARTS), np.ones(PARTS), np.ones((PARTS, PARTS), bool), PARTS)
    naming = name_tracks(target_of(evidence, template, shipped_priors().names), 1, 1, 0)
    track_scores(naming.target, naming.best[None])


if __name__ == "__main__":
    rehearse()
