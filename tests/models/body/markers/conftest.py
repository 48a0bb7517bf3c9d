import pytest
from support.figures import as_table, figure

import pgm_motion as pgm
from pgm_motion.models import Body


@pytest.fixture(scope="session")
def static():
    return pgm.fit(Body(), as_table(figure(1, swing=0)))
