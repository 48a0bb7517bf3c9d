"""The commands that come with a kind of model, or from another package."""

from collections.abc import Callable

from pgm_motion.plumbing.plugins import Registry

COMMANDS = Registry[Callable[..., None]](
    "pgm_motion.commands",
    {
        "label": "pgm_motion.models.body.command:label",
        "audit": "pgm_motion.models.body.command:audit",
        "segment": "pgm_motion.models.movemes.command:segment",
        "compare": "pgm_motion.models.movemes.command:compare",
        "movies": "pgm_motion.models.movemes.command:movies",
        "rename": "pgm_motion.models.movemes.command:rename",
        "classify": "pgm_motion.models.actions.command:classify",
        "review": "pgm_motion.review.command:review",
        "demo": "pgm_motion.cli.demo:demo",
    },
)
