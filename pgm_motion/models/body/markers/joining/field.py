"""The factors on the tracklets' tracks. A tracklet should keep its track's distances, and take up its path."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pgm_motion.models.body.markers.density import IMPOSSIBLE
from pgm_motion.models.body.markers.joining.neighbourhoods import TIES, Layout
from pgm_motion.models.body.markers.spacing import TrackSpacing
from pgm_motion.models.body.markers.trial_priors import JoinPriors
from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.indices import MISSING

MARGIN = 12.0  # nats behind a tracklet's best track, beyond which another is no option
_OPEN = -2  # the track of a tracklet that is left out
LEAST_CLUTTER = 0.002
USUAL_CLUTTER = 0.03
OPTIONS = 5  # of a tracklet, with none and its present track


class Field(NamedTuple):
    """The sites in doubt, as a Markov random field. Each picks one of its options."""

    tracklets: np.ndarray  # (site,)
    options: np.ndarray  # (site, option): tracks, or MISSING for none. The first is the proposal
    unary: np.ndarray  # (site, option)
    pairs: np.ndarray  # (pair, 2) sites
    tables: np.ndarray  # (pair, option, option)


class _Tables(NamedTuple):
    """A track of MISSING reads the last row, which is for none."""

    priors: JoinPriors
    median: np.ndarray
    precision: np.ndarray
    rival_precision: np.ndarray
    gain: np.ndarray
    weight: np.ndarray
    looseness: np.ndarray
    pairs: np.ndarray  # (pair, 2): the ties, and then the bridges
    distance: np.ndarray  # (tie,)
    variance: np.ndarray  # (tie,)
    repetition: np.ndarray  # (tie,): how often the busier of its tracklets is tied, over the usual
    bonus: np.ndarray  # (bridge, in a track or in none)


@dataclass(frozen=True, eq=False)
class JoinCosts:
    layout: Layout
    spacing: TrackSpacing
    coverage: np.ndarray  # (track,)
    clutter: float  # the share of the points that are proposed to be in no lasting track
    priors: JoinPriors

    @cached_property
    def _tables(self) -> _Tables:
        layout = self.layout
        spacing = self.spacing
        priors = self.priors
        unseen = priors.unseen * spacing.median * priors.poses_shown / (priors.poses_shown + spacing.seconds)
        variance = priors.noise**2 + (priors.moving * spacing.deviation) ** 2 + unseen**2
        np.fill_diagonal(variance, np.nan)
        rival = priors.wider * variance + priors.nearby**2
        gain = 0.5 * np.log(rival / variance)
        weight = priors.weight * np.minimum.outer(self.coverage, self.coverage) ** priors.witnessing
        looseness = variance / priors.steady**2
        degree = np.bincount(layout.ties.ravel(), minlength=len(layout.seconds))
        scale = priors.least_miss + priors.drift * layout.gap + priors.swerve * layout.way
        on_path = (priors.bridge / scale) ** 3 / (1 + (layout.miss / scale) ** 2 / 3) ** 3
        by_tracks = {"median": spacing.median, "precision": 1 / variance, "rival_precision": 1 / rival}
        by_tracks |= {"gain": gain, "weight": weight, "looseness": looseness}
        return _Tables(
            priors,
            pairs=np.vstack([layout.ties, layout.bridges]),
            distance=layout.distance,
            variance=layout.variance,
            repetition=(degree[layout.ties].max(1, initial=0) / TIES) ** priors.repetition,
            bonus=priors.bridge_weight * np.log1p(on_path[:, None] * (1, priors.ghost_bridge)),
            **{name: np.pad(np.nan_to_num(table), (0, 1)) for name, table in by_tracks.items()},
        )

    def given(self, track_of: np.ndarray, tracklets: np.ndarray, options: np.ndarray) -> np.ndarray:
        """(tracklet, option): the log factors of each, with all other tracklets as they are."""
        options = np.ascontiguousarray(options, np.int64)
        paired = _given(self._tables, track_of.astype(np.int64), tracklets, options, 0, len(self._tables.pairs))
        return paired + self._alone(tracklets, options)

    def pair_tables(self, rows: np.ndarray, options: np.ndarray) -> np.ndarray:
        """(pair, option, option) log ratios of some ties or bridges, from (pair, end, option) tracks."""
        return _pair_tables(self._tables, rows, options)

    def field(self, track_of: np.ndarray, movable: np.ndarray, spans: np.ndarray, is_proposed: np.ndarray) -> Field:
        """Over those of the `movable` tracklets that have a choice, among the tracks that are proposed for each.

        `is_proposed` has a last column for no track. `spans` has all first and last frames.
        """
        leads, worth = self._leads(track_of, movable)
        leads[~is_proposed] = -np.inf
        net = leads[:, :-1] - in_the_way(track_of, worth, spans, spans[:, movable], len(self.coverage))
        contender, track = np.nonzero(net > -MARGIN)
        contested = in_the_way(
            track, np.ones(len(track)), spans[:, movable[contender]], spans[:, movable], net.shape[1]
        )
        present = track_of[movable].astype(int)
        is_contested = np.pad(contested, ((0, 0), (0, 1)))[np.arange(len(movable)), present] > 0
        is_open = is_contested | (leads.max(1) > -MARGIN)
        tracklets = movable[is_open]
        leads = leads[is_open]
        settled = track_of.copy()
        settled[tracklets] = MISSING
        leads[:, :-1][are_taken(settled, spans, tracklets, net.shape[1])] = -np.inf
        best = np.argsort(-self._along_bridges(leads[:, :-1], tracklets, present[is_open]), axis=1)[:, : OPTIONS - 2]
        options = np.column_stack([present[is_open], np.full(len(best), MISSING), best])
        is_option = np.take_along_axis(leads, options, 1) > -MARGIN
        has_choice = is_option.any(1) | is_contested[is_open]
        is_option[:, 0] = True
        is_option[:, 1] = (options[:, 0] != MISSING) & is_proposed[is_open, -1]
        return self._field(track_of, tracklets[has_choice], options[has_choice], is_option[has_choice], spans)

    def _leads(self, track_of: np.ndarray, movable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(movable tracklet, track + 1) gains of each move; and what each tracklet would lose by having no track.

        Each is at its most favourable, with its bridges or without, since those that it is bridged to may move too.
        """
        every = np.tile(np.append(np.arange(len(self.coverage)), MISSING), (len(movable), 1))
        tracks = track_of.astype(np.int64)
        ties = len(self.layout.ties)
        unbridged = _given(self._tables, tracks, movable, every, 0, ties)
        scores = np.stack(
            [unbridged, unbridged + _given(self._tables, tracks, movable, every, ties, len(self._tables.pairs))]
        )
        scores += self._alone(movable, every)
        own = scores[:, np.arange(len(movable)), track_of[movable]]
        worth = np.full(len(track_of), -10 * IMPOSSIBLE)
        worth[movable] = (own - scores[..., -1]).min(0)
        leads = (scores - own[..., None]).max(0)
        leads[np.arange(len(movable)), track_of[movable]] = -np.inf
        return leads, worth.clip(0)

    def _along_bridges(self, leads: np.ndarray, tracklets: np.ndarray, present: np.ndarray) -> np.ndarray:
        """With those of the tracklets that each is bridged to, so that they are offered the same tracks."""
        site = np.full(len(self.layout.seconds), MISSING)
        site[tracklets] = np.arange(len(tracklets))
        one, other = site[self.layout.bridges[self._tables.bonus[:, 0] > MARGIN / 3]].T
        is_open = np.minimum(one, other) != MISSING
        links = coo_array((np.ones(is_open.sum()), (one[is_open], other[is_open])), shape=(len(tracklets),) * 2)
        chain = connected_components(links)[1] if len(tracklets) else tracklets
        own = leads.clip(-MARGIN, MARGIN)
        own[np.flatnonzero(present != MISSING), present[present != MISSING]] = 0
        totals = np.zeros_like(own)
        np.add.at(totals, chain, own)
        return leads + totals[chain] / np.sqrt(np.bincount(chain)[chain, None])

    def _alone(self, tracklets: np.ndarray, options: np.ndarray) -> np.ndarray:
        priors = self.priors
        seconds = self.layout.seconds[tracklets, None]
        of_track = np.log(priors.returning_odds * self.coverage**priors.brevity)
        odds = of_track[options] + priors.length * np.log(seconds) + seconds / priors.ghost_life
        odds -= priors.cleanness * np.log((self.clutter + LEAST_CLUTTER) / USUAL_CLUTTER)
        return np.where(options == MISSING, 0, odds)

    def _field(
        self, track_of: np.ndarray, tracklets: np.ndarray, options: np.ndarray, is_option: np.ndarray, spans: np.ndarray
    ) -> Field:
        settled = track_of.copy()
        settled[tracklets] = MISSING
        is_taken = np.pad(are_taken(settled, spans, tracklets, len(self.coverage)), ((0, 0), (0, 1)))
        is_option &= ~np.take_along_axis(is_taken, options, 1)
        options = np.where(is_option, options, MISSING)
        settled[tracklets] = _OPEN
        unary = np.where(is_option, self.given(settled, tracklets, options), 10 * IMPOSSIBLE)
        site = np.full(len(track_of), MISSING)
        site[tracklets] = np.arange(len(tracklets))
        rows = np.flatnonzero((site[self._tables.pairs] != MISSING).all(1))
        linked = site[self._tables.pairs[rows]]
        clashing = _clashes(spans[0, tracklets], spans[1, tracklets], options)
        is_same = options[clashing[:, 0], :, None] == options[clashing[:, 1], None]
        bars = IMPOSSIBLE * (is_same & (options[clashing[:, 0], :, None] != MISSING))
        tables = np.concatenate([self.pair_tables(rows, options[linked]), bars])
        return Field(tracklets, options, unary, *_summed(np.vstack([linked, clashing]), tables, len(tracklets)))


def in_the_way(
    track_of: np.ndarray, weight: np.ndarray, spans: np.ndarray, asked: np.ndarray, tracks: int
) -> np.ndarray:
    """(asked span, track): the weight of its tracklets that overlap the span, from a first frame to a last."""
    held = np.flatnonzero(track_of != MISSING)
    stride = int(max(spans[1].max(initial=0), asked[1].max(initial=0))) + 1
    origin = np.arange(tracks) * stride

    def total_before(own: np.ndarray, frames: np.ndarray) -> np.ndarray:
        keys = track_of[held].astype(int) * stride + own[held]
        order = np.argsort(keys)
        return np.append(0, weight[held[order]].cumsum())[np.searchsorted(keys[order], origin + frames[:, None])]

    return total_before(spans[0], asked[1] + 1) - total_before(spans[1], asked[0])


def are_taken(track_of: np.ndarray, spans: np.ndarray, tracklets: np.ndarray, tracks: int) -> np.ndarray:
    """(one of these, track): whether the track has some tracklet during its frames."""
    return in_the_way(track_of, np.ones(len(track_of)), spans, spans[:, tracklets], tracks) > 0


def _clashes(first: np.ndarray, last: np.ndarray, options: np.ndarray) -> np.ndarray:
    """The pairs of sites that overlap in time and have an option in common."""
    site, slot = np.nonzero(options != MISSING)
    origin = options[site, slot] * (int(last.max(initial=0)) + 1)
    order = np.argsort(origin + first[site])
    stop = np.searchsorted((origin + first[site])[order], (origin + last[site])[order], side="right")
    counts = stop - np.arange(len(order)) - 1
    one = np.repeat(np.arange(len(order)), counts)
    other = one + 1 + np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    return site[order][np.column_stack([one, other])]


def _summed(pairs: np.ndarray, tables: np.ndarray, sites: int) -> tuple[np.ndarray, np.ndarray]:
    """One table for each pair of sites."""
    is_turned = pairs[:, 0] > pairs[:, 1]
    tables[is_turned] = tables[is_turned].swapaxes(1, 2)
    keys, row = np.unique(pairs.min(1) * sites + pairs.max(1), return_inverse=True)
    sums = np.zeros((len(keys), *tables.shape[1:]))
    np.add.at(sums, row, tables)
    return np.column_stack(np.divmod(keys, max(sites, 1))), sums


@inlined
def _pair(tables: _Tables, row: int, one: int, other: int) -> float:
    """The log ratio of a tie or a bridge between tracklets in these two tracks."""
    if row >= len(tables.distance):
        return tables.bonus[row - len(tables.distance), int(one == MISSING)] if one == other else 0.0
    priors = tables.priors
    squared = (tables.distance[row] - tables.median[one, other]) ** 2 + tables.variance[row]
    own = priors.freedom + squared * tables.precision[one, other]
    rival = priors.freedom + squared * tables.rival_precision[one, other]
    weight = tables.weight[one, other] / (1 + tables.looseness[one, other] * tables.repetition[row])
    return weight * (tables.gain[one, other] + priors.tail * np.log(rival / own))


@kernel
def _given(
    tables: _Tables, track_of: np.ndarray, tracklets: np.ndarray, options: np.ndarray, first: int, stop: int
) -> np.ndarray:
    """The sums over these rows of the pairs."""
    scores = np.zeros(options.shape)
    site = np.full(len(track_of), MISSING)
    for number, tracklet in enumerate(tracklets):
        site[tracklet] = number
    for row in range(first, stop):
        for end in range(2):
            number = site[tables.pairs[row, end]]
            other = track_of[tables.pairs[row, 1 - end]]
            if number != MISSING and other != _OPEN and (other != MISSING or row >= len(tables.distance)):
                for slot in range(options.shape[1]):
                    scores[number, slot] += _pair(tables, row, options[number, slot], other)
    return scores


@kernel
def _pair_tables(tables: _Tables, rows: np.ndarray, options: np.ndarray) -> np.ndarray:
    result = np.empty((len(rows), options.shape[2], options.shape[2]))
    for number, row in enumerate(rows):
        for one in range(options.shape[2]):
            for other in range(options.shape[2]):
                result[number, one, other] = _pair(tables, row, options[number, 0, one], options[number, 1, other])
    return result
