"""How a body of each invariance sizes up a recording. Each function takes the fitted body first."""

from collections.abc import Callable
from functools import singledispatch
from typing import TypeVar

from pgm_motion.models.body.frames.gaussian import framing_search, gaussian_scene
from pgm_motion.models.body.frames.gaussian.style import adapt
from pgm_motion.models.body.frames.rigid import rigid_scene
from pgm_motion.models.body.frames.rigid.placement import place
from pgm_motion.models.body.frames.rigid.rigid_body import RigidBody

Result = TypeVar("Result")


def _by_invariance(gaussian: Callable[..., Result], rigid: Callable[..., Result]) -> Callable[..., Result]:
    either = singledispatch(gaussian)
    either.register(RigidBody, rigid)
    return either


# The units and mirrors that a given scene leaves open, weighed.
framings_of = _by_invariance(framing_search.framings_of, rigid_scene.framings_of)
# What else it leaves out.
estimate_scene = _by_invariance(gaussian_scene.estimate_scene, rigid_scene.estimate_scene)
# The scene for one step of learning without labels, in which the model itself is still rough.
learning_scene = _by_invariance(gaussian_scene.learning_scene, rigid_scene.learning_scene)
# The scene, with the rates that a search in it has shown.
refit_scene = _by_invariance(gaussian_scene.refit_scene, rigid_scene.refit_scene)
# The body and the scene with which to label a job's frames.
adapted = _by_invariance(adapt, place)
