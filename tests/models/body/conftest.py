"""A rigid body that is fitted once for all of this folder's tests."""

import pytest
from support.figures import as_recording, figure

import pgm_motion as pgm
from pgm_motion.models import Body


@pytest.fixture(scope="module")
def rigid():
    return pgm.fit(Body(), as_recording(figure(600)))
