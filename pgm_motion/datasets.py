"""A few real recordings to try things on. Each is fetched once from a pinned commit, and checked against its hash."""

import os
from pathlib import Path
from typing import NamedTuple

import pooch

from pgm_motion.errors import InputError, suggest
from pgm_motion.plumbing.cache import cache_folder

GITHUB = "https://raw.githubusercontent.com"


class Example(NamedTuple):
    origin: str  # repository, commit and path
    sha256: str
    credit: str


_CMU = "CMU Graphics Lab (mocap.cs.cmu.edu, NSF EIA-0196217); free for research and products"
_CLUSTERS = "Clouthier et al. 2021; Apache-2.0"
_MOUSE = "DeNardo Lab (BehaviorDEPOT); GPL-3.0"
_WEIZMANN = "Blank, Gorelick et al. 2005; no terms stated"
_RECOVERY = "numediart/MocapRecovery/8b185712b1015cd8bf871ee1fd3051fac2503bfc/data"
_LABELER = "aclouthier/auto-marker-label/c1b5b02eab1ba7065fcca231fb0395f5e639b345/data/transfer_learning_data"
_WALKS = "hueihan/Action_Recognition/f8e99997cc6b7c0f45f6d45cf239f753bd36f7a3/data/WIS/video/walk"
EXAMPLES = {
    "markers/cmu_85_12.c3d": Example(
        f"{_RECOVERY}/85_12.c3d", "80a4684db5ff405463b3a401c5c9afc4c1fdbf0849f38e091c77a06c8415ac4b", _CMU
    ),
    "markers/cmu_85_02.c3d": Example(
        f"{_RECOVERY}/85_02.c3d", "313168a9d34b0a76a73c9d525e91784a81a1a00b1d88e6de353443c92843f21f", _CMU
    ),
    "markers/clusters_kneel_to_prone.c3d": Example(
        f"{_LABELER}/KneeltoProne01.c3d", "903d772c18de1ca9c2189053eed17b8bf15be78099ea4bc71502bcdc9ae7b9a3", _CLUSTERS
    ),
    "markers/clusters_prone_to_run.c3d": Example(
        f"{_LABELER}/PronetoRun01.c3d", "af6f8d81f153d886f37280a3c0e374f0f8c8c6170ba4f8a905fd9826051ff917", _CLUSTERS
    ),
    "segments/freezing/mouse1_50fps.csv": Example(
        "DeNardoLab/BehaviorDEPOT/c782b132daef550b8e19d83f04ff4ea0e6b3dc72/demo/demo1/demo1_tracking.csv",
        "94c2a16b25140f905df100ef0a44cbf2562e77db14279726e0848edc23f859a7",
        _MOUSE,
    ),
    "video/weizmann/daria_walk.avi": Example(
        f"{_WALKS}/daria_walk.avi", "dbf23b87a170d0d8abed2c0f73ae073fd660f3b8568fb65ffc65a4eaf822822c", _WEIZMANN
    ),
    "video/weizmann/denis_walk.avi": Example(
        f"{_WALKS}/denis_walk.avi", "1b8ab04e222776079913df8e1872cb7f3ef68f6eecada3cb2d262fcbf42f8f6e", _WEIZMANN
    ),
    "video/weizmann/ira_walk.avi": Example(
        f"{_WALKS}/ira_walk.avi", "8ebde42b3c24bc917ec8d84f7aebfc8377916de160fb1381c3a34a0701086752", _WEIZMANN
    ),
}


def fetch(name: str, *, mirror: str = GITHUB) -> Path:
    """The path of one of `EXAMPLES`. If `PGM_MOTION_DATA` is set, it is taken from that folder instead."""
    if name not in EXAMPLES:
        raise InputError(f"there is no example {name!r}; {suggest(name, EXAMPLES)}")
    if folder := os.environ.get("PGM_MOTION_DATA"):
        if not Path(folder, name).is_file():
            raise InputError(f"PGM_MOTION_DATA is set, but {Path(folder, name)} does not exist")
        return Path(folder, name)
    example = EXAMPLES[name]
    path = cache_folder() / "datasets" / name
    try:
        return Path(pooch.retrieve(f"{mirror}/{example.origin}", example.sha256, path.name, path.parent))
    except (OSError, ValueError) as error:
        raise InputError(f"{name} could not be fetched from {mirror}: {error}") from error
