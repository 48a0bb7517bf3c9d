"""Discrete variables in plates. Structure needs no tensors, so this is quick to import."""

from dataclasses import dataclass

Scope = tuple[str, ...]


@dataclass(frozen=True)
class Variable:
    """`batch` is the shape of its plates. `scale` is how many variables each stands for in a subsampled plate."""

    name: str
    size: int
    batch: tuple[int, ...] = ()
    scale: float = 1.0


def within(inner: tuple[int, ...], outer: tuple[int, ...]) -> bool:
    """Whether a batch shape lies in every plate that `outer` does."""
    return all(size in (1, inner_size) for inner_size, size in zip(inner, outer, strict=True))
