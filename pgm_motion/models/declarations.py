"""The models that a TOML file can declare."""

from pgm_motion.data.files import PathLike
from pgm_motion.models.body import Body
from pgm_motion.models.schema import from_toml

MODELS = {"body": Body}


def declare(path: PathLike) -> Body:
    """Read a model's declaration from TOML. The name of its table, such as `[body]`, says which model it is."""
    return from_toml(path, MODELS)
