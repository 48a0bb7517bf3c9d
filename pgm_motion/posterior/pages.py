"""What the report says about each kind of model."""

from pgm_motion.models.actions.page import _actions
from pgm_motion.models.body.results.page import _body
from pgm_motion.models.constellation.page import _constellation
from pgm_motion.models.movemes.page import _movemes

PAGES = {"body": _body, "movemes": _movemes, "constellation": _constellation, "actions": _actions}
