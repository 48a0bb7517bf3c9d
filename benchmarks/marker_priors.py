"""Fit the numbers of the trial's program to labeled pairs of trials, and write the file that we ship.

The fit maximises the probability of the true names and joins among their rivals, which the search finds. Each step
makes their log densities linear in the parameters' logarithms, and solves that with Pyro.
"""

import re
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress
from multiprocessing import get_context
from typing import Any, NamedTuple

import marker_pairs as pairs
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import Trace_ELBO
from pyro.infer.autoguide import AutoDelta

from pgm_motion.data.frames import Frames
from pgm_motion.models.body.markers import trial_priors as shipped
from pgm_motion.models.body.markers.density import LEVEL, SHAPE, log_densities
from pgm_motion.models.body.markers.evidence import Evidence
from pgm_motion.models.body.markers.joining.field import JoinCosts, are_taken
from pgm_motion.models.body.markers.joining.neighbourhoods import Layout
from pgm_motion.models.body.markers.marker_tracks import (
    MarkerTracks,
    factors_of,
    find_tracks,
    movable_tracklets,
    propose_tracks,
)
from pgm_motion.models.body.markers.proposals import LOOSE, REGIONAL_WIDTH, TIGHT, BodySearch, blank_state, find_states
from pgm_motion.models.body.markers.sampler import neighbourhood
from pgm_motion.models.body.markers.sets import MarkerSet
from pgm_motion.models.body.markers.target import Target, target_of
from pgm_motion.models.body.markers.template import Template
from pgm_motion.models.body.markers.trial_priors import JoinPriors, NamePriors, TrialPriors
from pgm_motion.models.body.tracklets.linking import link_markers
from pgm_motion.ops.indices import MISSING
from pgm_motion.plumbing.workers import cores

ROUNDS = 4  # of finding the rivals
STEPS = 4  # in each
MARGIN = 12.0  # nats behind the truth, within which a rival counts
MOST_RIVALS = 60
MOST_FRAMES = 500
PRIOR_DEVIATION = 0.6  # of a parameter's logarithm
STEP_DEVIATION = 0.15  # and of its change in a round, since the linear form holds only nearby
WIDER = {"body_odds": 8.0, "further_body_odds": 5.0}  # which weigh against whole bodies
MISLABELED = 1e-4  # the chance that a published name is wrong
NUDGE = 1e-4
CREDIT = """\
# Written by benchmarks/marker_priors.py. Fitted to the labeled trials that docs/benchmarks.md credits.
"""


class Choices(NamedTuple):
    """Each row is a rival to the truth, in one of some independent choices."""

    labs: tuple[str, ...]
    choice: np.ndarray  # (rival,)
    lead: np.ndarray  # (rival,): its log density over the truth's
    slopes: np.ndarray  # (rival, parameter)
    may_be_slip: np.ndarray  # (choice,): whether the published truth may be what is wrong
    weight: np.ndarray  # (choice,)


def linearised(
    labs: tuple[str, ...], choice: np.ndarray, may_be_slip: np.ndarray, weight: np.ndarray, leads: Callable, priors: Any
) -> Choices:
    """Rivals that are far behind are left out, and so are choices that then have none."""
    lead = leads(priors)
    nudged = [leads(priors._replace(**{name: value * np.exp(NUDGE)})) for name, value in priors._asdict().items()]
    slopes = (np.transpose(nudged) - lead[:, None]) / NUDGE
    near = lead > -2 * MARGIN
    kept, number = np.unique(choice[near], return_inverse=True)
    return Choices(labs, number, lead[near], slopes[near], may_be_slip[kept], weight[kept])


def entropy_around(target: Target, state: np.ndarray) -> float:
    """The log of the mass of some names over that of their best placements, were those independent."""
    named = np.flatnonzero(state[: len(target.distance)] != MISSING)
    states = np.tile(state, (len(named) + 1, 1))
    states[1 + np.arange(len(named)), named] ^= 1
    scores = log_densities(target, states)
    return float(np.logaddexp(0, scores[1:] - scores[0]).sum())


def random_for(*words: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(words).encode()))


def true_labels(tracklets, group_of: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The commonest label among the points of each group of tracklets."""
    table = pd.crosstab(group_of[tracklets.of_point], labels[tracklets.frames.rows])
    return table.idxmax(axis=1).reindex(range(group_of.max() + 1), fill_value="").to_numpy(str)


def linked(trial, radius: float):
    return link_markers(trial, Frames.of(trial, pairs.XYZ), radius)


@cache
def tracks_of(path: str, variant: int, joins: JoinPriors):
    """With each track's true label. Lengths are in the file's unit."""
    rng = random_for(path, variant)
    trial = pairs.damaged(pairs.recording(path), rng, MOST_FRAMES, severity=min(variant, 1))
    trial = pairs.flickering(trial, rng) if variant == 4 else trial  # or no marker's track would be brief, or broken
    radius = pairs.fitted(path).reach
    tracks = find_tracks(linked(trial, radius), radius, trial.rate(), joins)
    truth = true_labels(tracks.tracklets, tracks.track_of, trial.labels)
    return tracks._replace(poses=tracks.poses * radius, travel=tracks.travel * radius, tracklets=None), truth


@dataclass
class NamingCase:
    labs: tuple[str, str]
    template: Template
    evidence: Evidence
    names: np.ndarray  # (track,): the true part, or MISSING
    is_scored: np.ndarray
    weight: float
    states: np.ndarray | None = None  # the truth, and then its rivals
    choice: np.ndarray | None = None  # (rival,)
    entropy: np.ndarray | None = None  # (state,)

    @classmethod
    def of(cls, pair: pairs.Pair, variant: int, joins: JoinPriors) -> "NamingCase":
        """Later variants are damaged, may not know the marker set, and lack some of its markers in training."""
        rng = random_for(pair, variant)
        model = pairs.fitted(pair.training)
        if variant and rng.random() < 0.5:
            model = replace(model, markers=MarkerSet())
        if pair.kind == "scattered":
            scatter = rng.normal(0, rng.uniform(0.15, 0.3) * model.reach, model.poses.shape[1:])
            model = replace(model, poses=model.poses + scatter, markers=MarkerSet())
        tracks, truth = tracks_of(pair.test, variant and int(rng.integers(1, 5)), joins)
        is_kept = np.ones(len(model.parts), bool)
        is_worn = np.ones(len(truth), bool)
        if pair.test in pairs.GAIT and pair.training in pairs.GAIT:  # one of the two sets is made part of the other
            if variant:
                is_worn = np.isin(truth, [*model.parts, ""])
            else:
                is_kept = np.isin(model.parts, truth)
        elif variant and len(model.parts) > 24 and rng.random() < 0.3:
            is_kept = rng.random(len(model.parts)) < rng.uniform(0.8, 0.97)
        model = replace(model, parts=list(compress(model.parts, is_kept)), poses=model.poses[:, is_kept])
        worn = (
            tracks.poses[:, is_worn],
            tracks.coverage[is_worn],
            tracks.travel[is_worn],
            tracks.clashes[is_worn][:, is_worn],
        )
        tracks = MarkerTracks(None, None, None, *worn)
        truth = truth[is_worn]
        inconsistent = [
            pairs.INCONSISTENT[lab] for lab in pair.labs if lab in pairs.INCONSISTENT and pair.kind != "static"
        ]
        is_scored = np.array([not any(re.fullmatch(each, name) for each in inconsistent) for name in truth])
        unit = 10 ** np.round(np.log10(pairs.fitted(pair.test).reach / model.reach))
        poses, travel = (lengths / (model.reach * unit) for lengths in (tracks.poses, tracks.travel))
        evidence = Evidence.of(poses, tracks.coverage, travel, tracks.clashes, len(model.parts))
        names = pd.Index(model.parts).get_indexer(
            truth if pair.kind not in ("unlike", "scattered") else [""] * len(truth)
        )
        for track in np.argsort(tracks.coverage):
            if (tracks.clashes[track] & (names == names[track])).sum() > 1:
                names[track] = MISSING
        return cls(pair.labs, model.template, evidence, names, is_scored & (truth != pairs.UNSCORED), pair.weight)

    def truth(self, target: Target) -> np.ndarray:
        """With the placements that suit it best, and the likeliest names for tracks that are not scored."""
        tracks = len(self.names)
        search = BodySearch(target, blank_state(tracks, 1), 0, np.random.default_rng(0))
        states = np.tile(search.without, (2, 1))
        states[:, :tracks] = (2 * self.names).clip(MISSING)
        states[:, tracks + LEVEL] = TIGHT, LOOSE
        truth = max(map(search.settle, states), key=lambda pair: pair[0])[1]
        while not self.is_scored.all():
            changes, gains = neighbourhood(target, truth, 0, MARGIN)
            gains[self.is_scored[changes[:, ::2]].any(1)] = 0
            if gains.max(initial=0) < 1e-6:
                break
            truth[changes[gains.argmax(), ::2]] = changes[gains.argmax(), 1::2]
        return truth

    def with_rivals(self, priors: NamePriors) -> "NamingCase":
        """The changes of each track are one choice. All that the free search finds is another."""
        tracks = len(self.names)
        target = target_of(self.evidence, self.template, priors)
        truth = self.truth(target)
        changes = neighbourhood(target, truth, 0, MARGIN)[0]
        near = np.tile(truth, (len(changes), 1))
        np.put_along_axis(near, changes[:, ::2], changes[:, 1::2], 1)
        search = BodySearch(target, blank_state(tracks, 1), 0, np.random.default_rng(0))
        search.best, search.score = truth, np.inf
        for core, region in search.regions() if (self.names != MISSING).any() else ():
            search.regrow(region, REGIONAL_WIDTH)
            search.regrow(region, REGIONAL_WIDTH, core)
        near = [*near, *(state for _, state in search.found.values())]
        best, rivals = find_states(target, 2, 0)
        far = [
            state
            for state in (best, blank_state(tracks, 1), *rivals)
            if self._differences(state).sum() > 2 * self._is_named(state)
        ]
        states = np.array([np.append(state, blank_state(0, 1))[: tracks + 2 * SHAPE] for state in (truth, *near, *far)])
        choice = np.array([0, *(self._differences(state).argmax() for state in near), *[tracks] * len(far)])
        lead = log_densities(target, states) - log_densities(target, states[:1])
        is_first = ~pd.DataFrame(states[:, :tracks] // 2).duplicated().to_numpy()
        is_rival = is_first & (lead > -MARGIN) & np.array([self._differences(state).any() for state in states])
        rows = np.flatnonzero(is_rival)[np.argsort(-lead[is_rival])[:MOST_RIVALS]]
        rows = rows[np.argsort(choice[rows], kind="stable")]
        states = states[[0, *rows]]
        entropy = np.array([entropy_around(target, state) for state in states])
        return replace(self, states=states, choice=choice[rows], entropy=entropy)

    def choices(self, priors: NamePriors) -> Choices:
        def leads(priors: NamePriors) -> np.ndarray:
            scores = log_densities(target_of(self.evidence, self.template, priors), self.states) + self.entropy
            return scores[1:] - scores[0]

        is_local = np.arange(len(self.names) + 1) < len(self.names)
        return linearised(
            self.labs, self.choice, is_local & (self.weight < 1), np.full(len(is_local), self.weight), leads, priors
        )

    def _is_named(self, state: np.ndarray) -> bool:
        """Whether a state has just the bodies that the truth has."""
        return bool((self.names != MISSING).any() and state[: len(self.names)].max() < 2 * len(self.template.kind))

    def _differences(self, state: np.ndarray) -> np.ndarray:
        return (state[: len(self.names)] // 2 != self.names) & self.is_scored


@dataclass
class JoiningCase:
    labs: tuple[str]
    factors: JoinCosts
    track_of: np.ndarray  # the true ones
    movable: np.ndarray
    is_free: np.ndarray  # (movable tracklet, track)
    swaps: np.ndarray  # (swap,): the ties whose tracklets could exchange tracks

    @classmethod
    def of(cls, path: str, variant: int) -> "JoiningCase":
        rng = random_for(path, variant, "joins")
        trial = pairs.damaged(
            pairs.recording(path), rng, MOST_FRAMES * (1 + 2 * (variant % 3)), severity=(1.5, 1.5, 0.5, 0.1)[variant]
        )
        trial = pairs.flickering(trial, rng) if variant % 3 == 0 else trial
        radius = pairs.fitted(path).reach
        gatherer = propose_tracks(linked(trial, radius), radius, trial.rate(), None)
        tracklets = gatherer.tracklets
        of_tracklet = true_labels(tracklets, np.arange(len(tracklets)), trial.labels)
        of_track = true_labels(tracklets, gatherer.track_of, trial.labels)
        longest = {of_track[track]: track for track in np.argsort(gatherer.sizes()) if len(of_track[track]) > 1}
        track_of = np.array([longest.get(label, MISSING) for label in of_tracklet])
        layout = Layout.of(gatherer.board, tracklets.of_point, trial.rate())
        factors = factors_of(gatherer, layout, JoinPriors())
        movable = movable_tracklets(gatherer, factors.coverage)
        is_ghost = (of_tracklet == "") & ~np.isin(gatherer.track_of, list(longest.values()))
        track_of[is_ghost] = gatherer.track_of[is_ghost]  # where they are proposed, and bear witness on others
        is_judged = ~is_ghost[movable] | (rng.random(len(movable)) < 0.7)
        track_of[movable[is_ghost[movable] & is_judged]] = MISSING
        movable = movable[is_judged]
        movable = movable[(track_of[movable] != MISSING) | (of_tracklet[movable] == "")]
        movable = np.sort(movable[np.argsort(-tracklets.spans[2][movable] * rng.random(len(movable)) ** 3)[:150]])
        is_free = ~are_taken(track_of, tracklets.spans, movable, gatherer.tracks)
        is_free &= np.isin(np.arange(gatherer.tracks), list(longest.values()))
        swaps = []
        for tie in np.flatnonzero(np.isin(layout.ties, movable).all(1)):
            two = layout.ties[tie]
            others = np.where(np.isin(np.arange(len(track_of)), two), MISSING, track_of)
            is_taken = np.pad(are_taken(others, tracklets.spans, two, gatherer.tracks), ((0, 0), (0, 1)))
            if track_of[two[0]] != track_of[two[1]] and not is_taken[[0, 1], track_of[two[::-1]]].any():
                swaps.append(tie)
        return cls((pairs.lab_of(path),), factors, track_of, movable, is_free, np.array(swaps, int))

    def choices(self, priors: JoinPriors) -> Choices:
        """Each tracklet may be in no track, in a free one, or in another tracklet's by exchange."""
        own = self.track_of[self.movable]
        options = np.tile(np.append(np.arange(self.is_free.shape[1]), MISSING), (len(own), 1))
        is_rival = np.column_stack([self.is_free, own != MISSING])
        one, other = np.searchsorted(self.movable, self.factors.layout.ties[self.swaps].T)

        def leads(priors: JoinPriors) -> np.ndarray:
            factors = replace(self.factors, priors=priors)
            scores = factors.given(self.track_of, self.movable, options)
            scores -= scores[np.arange(len(own)), own][:, None]
            exchanged = scores[one, own[other]] + scores[other, own[one]]
            mutual = factors.pair_tables(self.swaps, self.track_of[self.factors.layout.ties[self.swaps], None])
            return np.append(scores[is_rival], exchanged + 2 * mutual[:, 0, 0])  # whose own tie an exchange keeps

        seconds = self.factors.layout.seconds[self.movable]
        return linearised(
            self.labs, np.append(np.nonzero(is_rival)[0], one), seconds < 0.5, np.sqrt(seconds / 0.2), leads, priors
        )


def solved(choices: Sequence[Choices], present: NamedTuple, step_deviation: float) -> tuple[NamedTuple, float]:
    """The likeliest parameters, and the loss at the present ones. A lab with many cases counts by the root of them."""
    counts = Counter(case.labs[-1] for case in choices)
    sizes = [int(case.choice.max(initial=-1)) + 1 for case in choices]
    weight = np.repeat([min(1.0, 3 / np.sqrt(counts[case.labs[-1]])) for case in choices], sizes)
    weight *= np.concatenate([case.weight for case in choices])
    choice = np.concatenate([case.choice + first for case, first in zip(choices, np.cumsum([0, *sizes]), strict=False)])
    lead, slopes = (torch.as_tensor(np.concatenate(arrays)) for arrays in list(zip(*choices, strict=True))[2:4])
    usual, here = (torch.tensor(values).double().log() for values in (type(present)(), present))

    widths = torch.tensor([WIDER.get(name, 1.0) for name in present._fields])

    floor = torch.as_tensor(MISLABELED ** np.concatenate([np.where(case.may_be_slip, 1, 4) for case in choices]))

    def log_chances(logarithms: torch.Tensor) -> torch.Tensor:
        odds = (lead + slopes @ (logarithms - here)).clamp(max=200).exp()
        against = torch.zeros(len(weight)).double().index_add(0, torch.as_tensor(choice), odds)
        return (1 / (1 + against) + floor).log() * torch.as_tensor(weight)

    def model() -> None:
        logarithms = pyro.sample("logarithms", dist.Normal(usual, PRIOR_DEVIATION * widths).to_event(1))
        pyro.sample("step", dist.Normal(logarithms, step_deviation * widths).to_event(1), obs=here)
        pyro.factor("truths", log_chances(logarithms).sum())

    with pyro.get_param_store().scope():
        guide = AutoDelta(model, init_loc_fn=lambda _: here.clone())
        guide()
        optimiser = torch.optim.LBFGS(guide.parameters(), max_iter=200, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimiser.zero_grad()
            value = Trace_ELBO().differentiable_loss(model, guide)
            value.backward()
            return value

        optimiser.step(loss)
        values = guide.median()["logarithms"].exp().tolist()
    return type(present)(*values), -log_chances(here).sum().item()


def naming_cases(joins: JoinPriors) -> list[NamingCase]:
    """A scattered model has each marker far from its place, as another set on the same body would."""
    given = pairs.listed("sessions") + pairs.listed("labs")
    scattered = [pair._replace(kind="scattered") for pair in given if pair.kind == "static"]
    counts = {pair: 4 if pair in given else 2 for pair in pairs.all_pairs() + scattered}
    return [NamingCase.of(pair, variant, joins) for pair, count in counts.items() for variant in range(count)]


def joining_cases() -> list[JoiningCase]:
    tests = sorted({pair.test for pair in pairs.all_pairs()})
    return [JoiningCase.of(path, variant) for path in tests for variant in range(4)]


def in_processes(function: Callable, cases: Sequence, priors: Any) -> list:
    with get_context("fork").Pool(cores()) as pool:
        return pool.starmap(function, [(case, priors) for case in cases], chunksize=8)


def with_rivals(cases: Sequence[NamingCase], priors: NamePriors) -> list[NamingCase]:
    return in_processes(NamingCase.with_rivals, cases, priors)


def choices_of(cases: Sequence[NamingCase | JoiningCase], priors: Any) -> list[Choices]:
    return in_processes(type(cases[0]).choices, cases, priors)


def stepped(cases: Sequence[NamingCase | JoiningCase], priors: Any, steps: int) -> Any:
    for _ in range(steps):
        priors, loss = solved(choices_of(cases, priors), priors, STEP_DEVIATION)
        print(f"{type(priors).__name__}: the loss was {loss:.1f}", file=sys.stderr, flush=True)
    return priors


def fitted_priors() -> TrialPriors:
    """The joins come first, as the names are of their tracks."""
    joins = stepped(joining_cases(), JoinPriors(), ROUNDS * STEPS)
    cases = naming_cases(joins)
    names = NamePriors()
    for _ in range(ROUNDS):
        names = stepped(with_rivals(cases, names), names, STEPS)
    return TrialPriors(names, joins)


def write(priors: TrialPriors) -> None:
    tables = [
        f"\n[{table}]\n" + "".join(f"{name} = {float(f'{value:.4g}')}\n" for name, value in values._asdict().items())
        for table, values in priors._asdict().items()
    ]
    shipped.FILE.write_text(CREDIT + "".join(tables), encoding="utf-8")


if __name__ == "__main__":
    torch.set_num_threads(1)
    write(fitted_priors())
