from .body import Body as Body
from .fitted import FittedBody as FittedBody
from .program import BodyProgram as BodyProgram
from .scene import Scene as Scene
from .simulated import among_clutter as among_clutter
from .simulated import walker as walker
