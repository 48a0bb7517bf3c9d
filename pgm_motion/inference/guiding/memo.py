"""What a guide remembers between its calls of one model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves

from pgm_motion.inference.tracer.tracing import Tracing


@dataclass
class Memo:
    """Every call's dependencies are tracked, since Python's own state may have rewired the model."""

    broadcasts: dict[Any, bool] = field(default_factory=dict)  # for each structure that has passed its checks
    last: Tracing | None = None
    arguments: list[Any] = field(default_factory=list)
    versions: list[int] = field(default_factory=list)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Memo, ()

    def trace(self, call: Callable[[], Any], given: Mapping[str, Tensor]) -> Tracing:
        arguments = tree_leaves((getattr(call, "func", call), getattr(call, "args", ()), getattr(call, "keywords", {})))
        versions = [getattr(argument, "_version", 0) for argument in arguments]
        is_same = versions == self.versions and all(
            new is old for new, old in zip(arguments, self.arguments, strict=True)
        )
        self.arguments = arguments
        self.versions = versions
        if self.last and (again := self.last.again(call, given, recheck=not is_same)):
            return again
        self.last = Tracing(call, given, self.broadcasts)
        return self.last
