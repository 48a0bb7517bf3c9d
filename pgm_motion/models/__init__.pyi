from pgm_motion.models.actions.declaration import Actions as Actions
from pgm_motion.models.actions.fitted import FittedActions as FittedActions
from pgm_motion.models.body.declaration import Body as Body
from pgm_motion.models.body.fitted import FittedBody as FittedBody
from pgm_motion.models.body.gaussian.fitted import GaussianBody as GaussianBody
from pgm_motion.models.body.program import BodyProgram as BodyProgram
from pgm_motion.models.body.rigid.fitted import RigidBody as RigidBody
from pgm_motion.models.body.simulated import among_clutter as among_clutter
from pgm_motion.models.body.simulated import marker_trial as marker_trial
from pgm_motion.models.body.simulated import walker as walker
from pgm_motion.models.body.temporal import TemporalProgram as TemporalProgram
from pgm_motion.models.body.trial.program import TrialProgram as TrialProgram
from pgm_motion.models.constellation.declaration import Constellation as Constellation
from pgm_motion.models.constellation.declaration import Space as Space
from pgm_motion.models.constellation.fitted import FittedConstellation as FittedConstellation
from pgm_motion.models.constellation.program import ConstellationProgram as ConstellationProgram
from pgm_motion.models.family import FAMILIES as FAMILIES
from pgm_motion.models.family import Family as Family
from pgm_motion.models.fitted import Fitted as Fitted
from pgm_motion.models.movemes.declaration import Movemes as Movemes
from pgm_motion.models.movemes.fitted import FittedMovemes as FittedMovemes
from pgm_motion.models.pyro_family import PyroFamily as PyroFamily
from pgm_motion.models.scene import Scene as Scene
from pgm_motion.models.schema import Model as Model
from pgm_motion.models.switching.declaration import SwitchingLinear as SwitchingLinear
from pgm_motion.models.switching.fitted import FittedSwitching as FittedSwitching

KINDS: tuple[str, ...]
