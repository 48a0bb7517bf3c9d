"""A name says which thing it is."""

import ast
import re
from collections import defaultdict

import pytest
from support import ROOT

MODULES = [path for path in (ROOT / "pgm_motion").rglob("*.py") if path.stem != "__init__"]
CLASSES = [node.name for path in MODULES for node in ast.parse(path.read_text()).body if isinstance(node, ast.ClassDef)]


@pytest.mark.parametrize("names", [[path.stem for path in MODULES], CLASSES], ids=["files", "classes"])
def test_no_two_share_a_name_or_differ_by_an_ending(names):
    by_stem = defaultdict(list)
    for name in names:
        by_stem[re.sub("e?(ings?|ers?|ed|s)?$", "", name.lstrip("_"))].append(name)
    assert [alike for alike in by_stem.values() if len(alike) > 1] == []
