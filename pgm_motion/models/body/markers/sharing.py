"""What one trial has settled about a person's markers, as evidence in that person's other trials."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from pgm_motion.models.body.markers.chain import Target
from pgm_motion.models.body.markers.modes import SAME_SESSION
from pgm_motion.models.body.markers.naming import Naming, name_tracks
from pgm_motion.models.body.markers.spacing import spacing_of
from pgm_motion.models.body.markers.template import Template
from pgm_motion.ops.indices import MISSING
from pgm_motion.posterior.groups import checked

SETTLED = 0.99
MOST_TRIED = 2  # of the peers whose distances are most alike
MISTAKEN = 1e-40  # the chance that a name which a person gave in another trial is not this track's


class Peer(NamedTuple):
    """One body of another trial. Lengths are in radii."""

    poses: np.ndarray  # (pose, track, axis)
    chances: np.ndarray  # (track, part)
    has_kept_names: bool


def peers_in(posterior: xr.DataTree, parts: list[str]) -> list[Peer]:
    """The bodies of a trial's posterior. One of unrelated frames has none."""
    if "tracks" not in checked(posterior).children:
        return []
    tracks = posterior.children["tracks"].to_dataset().reindex(part=parts, fill_value=0)
    peers = []
    for chances in tracks["chance"].transpose("individual", ...).values:
        named = chances.sum(1) > 0.5
        peers.append(Peer(tracks["pose"].values[:, named], chances[named], bool(posterior.attrs["kept_labels"])))
    return [peer for peer in peers if len(peer.chances)]


def borrowed_labels(naming: Naming, peers: Sequence[Peer], seed: int) -> np.ndarray | None:
    """(track, part + 1) log likelihoods, from a peer that has settled more and wears its markers as this body does."""
    is_open = (naming.chances.max(0) < SETTLED) & (naming.chances.sum(0) > 1 - SETTLED)
    useful = [peer for peer in peers if peer.has_kept_names or (is_open & (peer.chances.max(0) > SETTLED)).any()]
    alike = sorted(useful, key=lambda peer: _difference(naming, peer))
    tried = [peer for peer in alike if peer.has_kept_names][:MOST_TRIED]
    for peer in tried + [peer for peer in alike if not peer.has_kept_names][:MOST_TRIED]:
        match = name_tracks(Target.of(naming.target.evidence, Template.of(peer.poses)), seed, SAME_SESSION)
        if match.same_session > SETTLED and match.log_odds > 0:
            return _labels(match.chances, peer)
    return None


def _labels(match: np.ndarray, peer: Peer) -> np.ndarray:
    """Only what is settled carries over, since the two trials' doubts have one cause and must not count twice."""
    settled = match @ np.pad(peer.chances > SETTLED, ((0, 0), (0, 1)))
    if peer.has_kept_names:
        settled = np.where(settled.max(1, keepdims=True) > SETTLED, settled.round(), settled)
    unknown = (1 - settled.sum(1, keepdims=True)).clip(0) / settled.shape[1]
    return np.log(settled + unknown + (MISTAKEN if peer.has_kept_names else (1 - SETTLED) / settled.shape[1]))


def _difference(naming: Naming, peer: Peer) -> float:
    """The median difference between the two trials in the distances of near markers."""
    evidence = naming.target.evidence
    theirs = spacing_of(peer.poses).median
    track = np.where(peer.chances.max(0) > 0.5, peer.chances.argmax(0), MISSING)[naming.chances.argmax(1)]
    track[naming.chances.max(1) <= 0.5] = MISSING
    one, other = track[evidence.ties].T
    differences = np.abs(theirs[one, other] - evidence.distance)[np.minimum(one, other) != MISSING]
    return float(np.median(np.nan_to_num(differences, nan=1))) if len(differences) else np.inf
