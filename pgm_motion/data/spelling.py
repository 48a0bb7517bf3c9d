"""When two names that people typed are the same."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

import pandas as pd


def caseless(name: str) -> str:
    """The same for any letter case, and however an accent is stored."""
    return unicodedata.normalize("NFKC", name).casefold()


@lru_cache(4096)
def folded(name: str) -> str:
    """The same for any spacing too. A gap between digits stays, since `1_12` is not `11_2`."""
    spaced = re.sub(r"[\s_]+", " ", caseless(name))
    return re.sub(r"(?<!\d) | (?!\d)", "", spaced)


def in_order(names: Iterable[str]) -> list[str]:
    """Each once, with numbers in their own order."""
    return sorted(set(names), key=lambda name: name.zfill(9) if name.isdigit() else name)


def as_first_spelled(names: pd.Series) -> pd.Series:
    """Names that fold alike are one."""
    return names.groupby(names.map(folded).to_numpy()).transform("first")
