"""Movemes that are fitted once for all of this folder's tests."""

import pytest
from support.routines import as_poses, routine

import pgm_motion as pgm
from pgm_motion.models import Movemes


@pytest.fixture(scope="module")
def learned():
    return pgm.fit(Movemes(), as_poses(routine()[0]))
