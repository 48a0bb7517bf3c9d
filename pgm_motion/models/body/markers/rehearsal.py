"""On a first run, another process compiles the names' density and sampler, while this one compiles the searches.

This one then finds those kernels in the cache or, if they are not there yet, compiles them too.
"""

import atexit
import subprocess
import sys
import threading
from functools import cache

import numpy as np

from pgm_motion.models.body.markers import sampler
from pgm_motion.models.body.markers.density import log_densities, track_scores
from pgm_motion.models.body.markers.evidence import Evidence
from pgm_motion.models.body.markers.naming import sample_names
from pgm_motion.models.body.markers.proposals import MARGIN, blank_state
from pgm_motion.models.body.markers.sets import MarkerSet
from pgm_motion.models.body.markers.target import target_of
from pgm_motion.models.body.markers.template import Template
from pgm_motion.models.body.markers.trial_priors import shipped_priors
from pgm_motion.plumbing.machine_code import lacks_machine_code
from pgm_motion.plumbing.workers import cores

PARTS = 8
_starting = threading.Lock()


def begin_rehearsal() -> None:
    with _starting:
        _rehearsal()


@cache
def _rehearsal() -> None:
    if cores() > 1 and lacks_machine_code(sampler.__name__):
        command = [sys.executable, "-P", "-m", __name__]
        other = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        atexit.register(other.kill)


def rehearse() -> None:
    poses = np.random.default_rng(0).normal(size=(1, PARTS, 3)).repeat(3, axis=0).astype(np.float32)
    template = Template.of(poses, [str(part) for part in range(PARTS)], MarkerSet())
    evidence = Evidence.of(poses, np.ones(PARTS), np.ones(PARTS), np.ones((PARTS, PARTS), bool), PARTS)
    target = target_of(evidence, template, shipped_priors().names)
    state = blank_state(PARTS, 1)
    log_densities(target, state[None])
    sampler.settled(target, state, state[None], np.empty(0, np.int64))
    sampler.neighbourhood(target, state, 0, MARGIN)
    sample_names(target, state, np.empty((0, len(state)), np.int64), 1, 0)
    track_scores(target, state[None])


if __name__ == "__main__":
    rehearse()
