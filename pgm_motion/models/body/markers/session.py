"""One person's trials share their tracks. Each track is then named by all of its poses, and all that people said."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from pgm_motion.models.body.markers.density import LEVEL
from pgm_motion.models.body.markers.evidence import LASTING, Evidence
from pgm_motion.models.body.markers.naming import NameDraws, sample_names
from pgm_motion.models.body.markers.proposals import MARGIN, TIGHT, BodySearch, blank_state
from pgm_motion.models.body.markers.sampler import neighbourhood
from pgm_motion.models.body.markers.sets import MarkerSet
from pgm_motion.models.body.markers.target import SAME_SESSION, target_of
from pgm_motion.models.body.markers.template import Template
from pgm_motion.models.body.markers.trial_priors import NamePriors
from pgm_motion.ops.indices import MISSING
from pgm_motion.posterior.groups import checked

UNSAID, KEPT, ANSWERED = range(3)  # who said what a track is
CONTRADICTED = -300.0  # the log likelihood of an answer, or a trial's own kept name, if the track is something else
SLIP = np.log(0.005)  # and of a name that is kept in another trial
MATCHED = 0.95  # the share of draws in which a track is another trial's, for the two to be one
MATCHING_DRAWS = 25
MOST_UNANSWERED = 3  # further trials that are joined, beside all with answers


class Said(NamedTuple):
    """What people called some tracks."""

    source: np.ndarray  # (track,)
    part: np.ndarray  # (track,), or MISSING for no part

    def log_likelihood(self, parts: int, if_kept: float, if_answered: float = CONTRADICTED) -> np.ndarray:
        """(track, part + 1)."""
        called = np.array([0, if_kept, if_answered])[self.source, None].repeat(parts + 1, 1)
        called[np.arange(len(called)), self.part] = 0
        return called


class Peer(NamedTuple):
    """One body of another trial, with its lasting tracks. Lengths are in radii."""

    poses: np.ndarray  # (pose, track, axis)
    said: Said
    doubt: float  # the number of its names that are expected to be wrong
    tracks: list[int]  # in its own trial


class SharedTracks(NamedTuple):
    """A peer's tracks that are ours too."""

    peer: Peer
    ours: np.ndarray
    theirs: np.ndarray


def peers_in(posterior: xr.DataTree, parts: list[str]) -> list[Peer]:
    """The bodies of a trial's posterior. One of unrelated frames has none."""
    if "tracks" not in checked(posterior).children:
        return []
    tracks = posterior.children["tracks"].to_dataset()
    theirs = [*(parts.index(part) if part in parts else MISSING for part in tracks["part"].values), MISSING]
    unsaid = xr.DataArray(np.full(tracks.sizes["track"], UNSAID))  # in a posterior of format 2
    said = tracks.get("said", unsaid).values
    part = np.array(theirs)[said]
    is_foreign = (said != MISSING) & (part == MISSING)
    source = np.where(is_foreign, UNSAID, tracks.get("said_by", unsaid).values)
    bodies = json.loads(tracks.attrs["lent"]) if "lent" in tracks.attrs else _bodies(tracks, source != UNSAID)
    return [Peer(tracks["pose"].values[:, own], Said(source[own], part[own]), doubt, own) for own, doubt in bodies]


def record_lent(posterior: xr.DataTree, lent: Sequence[Peer]) -> None:
    """What a trial lends is what it showed before it borrowed."""
    if "tracks" in posterior.children:
        posterior.children["tracks"].attrs["lent"] = json.dumps([(peer.tracks, peer.doubt) for peer in lent])


def _bodies(tracks: xr.Dataset, is_said: np.ndarray) -> Iterator[tuple[list[int], float]]:
    """Each one's lasting tracks, and the doubt about their names."""
    chances = tracks["chance"].values
    is_lasting = (tracks["coverage"].values > LASTING) | is_said
    is_spare = (chances.sum((1, 2)) < 0.5) & ((tracks["worn"].values > 0.5) | is_said)
    for own in chances.swapaxes(0, 1):
        is_named = own.sum(1) > 0.5
        chosen = is_lasting & (is_named | is_spare)
        if (chosen & is_named).sum() >= 3:
            yield np.flatnonzero(chosen).tolist(), float((1 - own[is_named].max(1)).sum())


def worth_matching(peers: Sequence[Peer]) -> list[Peer]:
    """All with answers, and the surest few of the others. They stay in their order, which no answer changes."""
    ranked = sorted(range(len(peers)), key=lambda place: (-peers[place].said.source.max(), peers[place].doubt))
    answered = sum(peer.said.source.max() == ANSWERED for peer in peers)
    return [peers[place] for place in sorted(ranked[: answered + MOST_UNANSWERED])]


def shared_poses(matches: Sequence[SharedTracks], tracks: int) -> list[np.ndarray]:
    """Each as (pose, our track, axis)."""
    poses = []
    for peer, ours, theirs in matches:
        poses.append(np.full((len(peer.poses), tracks, peer.poses.shape[2]), np.nan))
        poses[-1][:, ours] = peer.poses[:, theirs]
    return poses


def called_by(said: Said, matches: Sequence[SharedTracks], parts: int, if_answered: float) -> np.ndarray:
    """(track, part + 1) log likelihoods. What was said in this trial overrules what was said in others."""
    called = np.zeros((len(said.source), parts + 1))
    for peer, ours, theirs in matches:
        called[ours] += peer.said.log_likelihood(parts, SLIP, if_answered)[theirs]
    own = said.log_likelihood(parts, CONTRADICTED, if_answered)
    return np.where(own.any(1, keepdims=True), own, called - called.max(1, keepdims=True))


def doubted_names(naming: NameDraws, said: Said) -> np.ndarray:
    """(track,): whether its kept name would be overruled, were it taken to be no surer than another trial's."""
    is_kept = said.source == KEPT
    is_doubted = np.zeros(len(is_kept), bool)
    if is_kept.any():
        parts = len(naming.target.kind)
        relief = (said.log_likelihood(parts, SLIP) - said.log_likelihood(parts, CONTRADICTED)) * is_kept[:, None]
        target = naming.target._replace(alone=naming.target.alone + relief)
        for body in range(naming.shapes.shape[2]):
            changes, gains = neighbourhood(target, naming.best, body, MARGIN)
            is_doubted[changes[gains > 0, ::2]] = True
    return is_doubted & is_kept & (said.part != MISSING)


def matching_tracks(evidence: Evidence, peer: Peer, priors: NamePriors, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The same program names these tracks after the peer's. They are the same markers only in the same session."""
    tracks = len(evidence.room)
    count = peer.poses.shape[1]
    template = Template.of(peer.poses, [str(track) for track in range(count)], MarkerSet())
    anonymous = evidence._replace(called=np.zeros((tracks, count + 1)), subject=np.full(tracks, MISSING))
    target = target_of(anonymous, template, priors)
    search = BodySearch(target, blank_state(tracks, 1), 0, np.random.default_rng(seed))
    search.explore((TIGHT,))
    rivals = np.array(search.rivals(), np.int64).reshape(-1, len(search.best))
    naming = sample_names(target, search.best, rivals, MATCHING_DRAWS, seed)
    best = search.best[:tracks] // 2
    holds = (naming.names == best) & (naming.shapes[..., :1, LEVEL] < SAME_SESSION)
    ours = np.flatnonzero((best != MISSING) & (holds.mean((0, 1)) > MATCHED))
    return ours, best[ours]
