"""A declared prior: a Pyro distribution, written as in `"Normal(0, 2)"`, or the value at which a parameter is fixed."""

import ast
import inspect
from typing import Annotated, Any

from pydantic import BeforeValidator

from pgm_motion.errors import InputError, suggest


def distribution_named(name: str) -> Any:
    import pyro.distributions as dist  # importing it takes seconds

    known = {name.casefold(): kind for name, kind in vars(dist).items() if hasattr(kind, "log_prob")}
    if name.casefold() not in known:
        raise InputError(f"Pyro has no distribution {name!r}; {suggest(name, known)}")
    return known[name.casefold()]


def distribution_of(text: str) -> Any:
    """In double precision. The text is parsed, and never run."""
    import torch

    try:
        call: Any = ast.parse(text.strip(), mode="eval").body
        name = call.func.id
        given = [ast.literal_eval(value) for value in call.args]
        named = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, AttributeError, ValueError):
        raise InputError(f'{text!r} is not a distribution with numbers, such as "Normal(0, 2)"') from None
    kind = distribution_named(name)
    try:
        arguments = inspect.signature(kind).bind(*given, **named).arguments
        tensors = {
            key: value if key == "dim" else torch.tensor(value, dtype=torch.float64) for key, value in arguments.items()
        }
        return kind(**tensors, validate_args=True)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{text!r} is not a valid distribution: {str(error).splitlines()[0]}") from None


def _text_of(distribution: Any) -> str:
    while type(distribution).__name__ == "Independent":
        distribution = distribution.base_dist
    kind = type(distribution)
    if distribution_named(kind.__name__) is not kind and not kind.__module__.startswith("torch."):
        raise InputError(f"a prior must be one of Pyro's own distributions, so that it can be saved; not {kind}")
    if kind.__name__ == "TransformedDistribution":
        raise InputError("a prior must have numbers for arguments, so that it can be saved")
    parameters = inspect.signature(kind).parameters
    required = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
    optional = [name for name in parameters if name not in (*required, "validate_args")]
    # Of several ways to give one thing, such as a covariance or its factor, the first is enough.
    is_either = all(parameters[name].default is None for name in optional)
    values = {name: getattr(distribution, name) for name in required + (optional[:1] if is_either else optional)}
    return f"{kind.__name__}({', '.join(f'{name}={_plain(value)}' for name, value in values.items())})"


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _declared(prior: Any) -> Any:
    prior = _text_of(prior) if hasattr(prior, "log_prob") else _plain(prior)
    if isinstance(prior, str):
        distribution_of(prior)
    return prior


Prior = Annotated[str | float | list[Any], BeforeValidator(_declared)]
