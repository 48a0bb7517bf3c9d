"""The commands that come with a kind of model, or from another package."""

from collections.abc import Callable

from pgm_motion.plumbing.plugins import Registry

COMMANDS = Registry[Callable[..., None]](
    "pgm_motion.commands",
    {
        "label": "pgm_motion.models.body.body_commands:label",
        "audit": "pgm_motion.models.body.body_commands:audit",
        "segment": "pgm_motion.models.movemes.moveme_commands:segment",
        "compare": "pgm_motion.models.movemes.moveme_commands:compare",
        "movies": "pgm_motion.models.movemes.moveme_commands:movies",
        "rename": "pgm_motion.models.movemes.moveme_commands:rename",
        "classify": "pgm_motion.models.actions.action_commands:classify",
        "review": "pgm_motion.review.review_command:review",
        "demo": "pgm_motion.cli.demo:demo",
    },
)
