"""From a table of labeled bouts to layers of behaviours, added to those that were taught before."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd

from pgm_motion.data.notes import Sheet
from pgm_motion.data.series import Series
from pgm_motion.data.spelling import folded
from pgm_motion.errors import InputError
from pgm_motion.models.movemes.encoder import Encoder
from pgm_motion.models.movemes.size_and_vertical import sampled
from pgm_motion.models.movemes.stepping import Company, Reader
from pgm_motion.models.movemes.teaching.behaviours import Behaviours, Taught
from pgm_motion.models.movemes.teaching.bouts import GAP, NONE, STATE, read_bouts
from pgm_motion.models.movemes.teaching.layer_learning import learn_layer
from pgm_motion.models.movemes.teaching.lessons import COLUMNS, WINDOW, Lesson, Source

LEARNED = 120  # windows of each label
SLIGHT = 0.1  # of a behaviour's time, in which it may overlap another of its layer; the later bout then lies on top


def teach(encoder: Encoder, series: Sequence[Series], labels: Sheet, before: Behaviours | None) -> Behaviours:
    bouts, sheet = read_bouts(labels, series)
    animals = _animals(series)
    spans = [
        in_steps(own, series[number], encoder).assign(animal=animals[number]) for number, own in bouts.groupby("series")
    ]
    alike = like_labeled([individual.source for individual in series], set(bouts["series"]))
    sources = {animals[number]: _source(encoder, series[number]) for number in alike}
    return taught_from(encoder, pd.concat(spans, ignore_index=True), sources, before, sheet)


def taught_from(
    encoder: Encoder, bouts: pd.DataFrame, sources: Mapping[str, Source], before: Behaviours | None, sheet: str
) -> Behaviours:
    """`bouts` has a lesson's columns, with `kind` and `is_of_pair`. `none` is of this table's behaviours alone.

    Behaviours join a layer that has one of their names. One that remembers no lesson goes last, without those.
    """
    layers = list(before.layers) if before else []
    spelled = {folded(name): name for taught in layers for name in taught.names}
    bouts = bouts.assign(label=bouts["label"].map(lambda label: spelled.get(folded(label), label)))
    known = [set(taught.names) - {NONE} if taught.lesson else set() for taught in layers]
    groups = _apart(bouts, known, sheet) or [names for names in known if names] or [set()]
    for earlier_names in known:
        if len(split := [min(names & earlier_names) for names in groups if names & earlier_names]) > 1:
            raise InputError(
                f"{sheet}: {split[0]!r} and {split[1]!r} overlap, but were taught as excluding each other; "
                "teach the untaught model all the labels at once"
            )
    added = []
    for names in groups:
        place = next((number for number, earlier in enumerate(known) if earlier & names), None)
        earlier = None if place is None else layers[place]
        is_of_pair = earlier.is_of_pair if earlier else bool(bouts["is_of_pair"][bouts["label"].isin(names)].any())
        lesson = Lesson.of(
            _of_layer(bouts, names), sources, _with_zones(earlier, encoder) if earlier else None, LEARNED
        )
        steps = sum(source.steps for source in sources.values())
        steps += WINDOW * sum(animal not in sources for animal, _ in lesson.windows)
        learned = learn_layer(encoder, lesson, steps, is_of_pair, sheet)
        if place is None:
            added.append(learned)
        else:
            layers[place] = learned
    remembering = [taught for taught in layers if taught.lesson]
    return Behaviours(_without_twins([*remembering, *added, *(taught for taught in layers if not taught.lesson)]))


def in_steps(bouts: pd.DataFrame, series: Series, encoder: Encoder) -> pd.DataFrame:
    """A bout that falls between two steps gets the next."""
    rows = np.round(np.arange(encoder.count(series)) * series.fps / encoder.rate)
    first = rows.searchsorted(bouts["first"]).clip(max=len(rows) - 1)
    return bouts.assign(first=first, last=np.maximum(rows.searchsorted(bouts["last"]), first + 1))


def _animals(series: Sequence[Series]) -> list[str]:
    """A recording is known by its content, so that it is the same when it is taught again, and its name is not kept."""
    marks: dict[str, str] = {}
    for individual in series:
        sample = np.ascontiguousarray(individual.values[sampled(len(individual.values))], np.float32)
        marks.setdefault(individual.source, hashlib.sha256(np.nan_to_num(sample).tobytes()).hexdigest()[:16])
    return [f"{marks[individual.source]}/{individual.individual}" for individual in series]


def like_labeled(recording_of: Sequence[str], labeled: set[int]) -> list[int]:
    """An unlabeled partner may behave quite otherwise. Of an unlabeled recording, those in the same places count."""
    sources = pd.Series(recording_of)
    place = sources.groupby(sources).cumcount()
    is_alike = place.isin(place[list(labeled)]) & ~sources.isin(sources[list(labeled)])
    return sorted(labeled | set(np.flatnonzero(is_alike).tolist()))


def _source(encoder: Encoder, series: Series) -> Source:
    @cache
    def readers() -> list[Reader]:
        return [Reader(encoder, one) for one in (series, *(series.partners if encoder.is_social else ()))]

    def read(span: range) -> Company:
        own, *others = (reader.steps(span) for reader in readers())
        return Company.of(own, others, encoder.is_social)

    return Source(encoder.count(series), read)


def _with_zones(taught: Taught, encoder: Encoder) -> Lesson | None:
    if taught.zones != (tuple(encoder.arena.zones) if encoder.arena else ()):
        raise InputError(
            "these behaviours were taught with other zones; fit the model with the new ones, and all labels"
        )
    return taught.lesson


def _apart(bouts: pd.DataFrame, known: list[set[str]], sheet: str) -> list[set[str]]:
    """The behaviours of each layer. Those that overlap, or are of an animal and of a pair, are in different ones."""
    states = bouts[bouts["kind"] == STATE]
    named = bouts[bouts["label"] != NONE]
    steps = (bouts["last"] - bouts["first"]).groupby(bouts["label"]).sum()
    is_of_pair = named.groupby("label")["is_of_pair"].any()
    layer_of = {name: number for number, names in enumerate(known) for name in names}
    graph = nx.empty_graph(steps[is_of_pair.index].sort_values(ascending=False, kind="stable").index)
    overlaps = _overlaps(states[states["label"] != NONE])
    for _, own in states.groupby("is_of_pair"):  # a pair's `none` says nothing of what each animal does
        overlaps |= {labels: shared for labels, shared in _overlaps(own).items() if NONE in labels}
    for (one, other), shared in overlaps.items():
        if shared > SLIGHT * min(steps[one], steps[other]):
            if NONE in (one, other):
                raise InputError(f"{sheet}: {one!r} and {other!r} overlap; give that time one of the two")
            graph.add_edge(one, other)
    for one, other in combinations(graph, 2):
        is_elsewhere = one in layer_of and layer_of[one] != layer_of.get(other, layer_of[one])
        if is_of_pair[one] != is_of_pair[other] or is_elsewhere:
            graph.add_edge(one, other)
    colour = nx.greedy_color(graph, lambda graph, _: sorted(graph, key=lambda name: name not in layer_of))
    return [{name for name in colour if colour[name] == number} for number in sorted(set(colour.values()))]


def _overlaps(states: pd.DataFrame) -> dict[tuple[str, str], int]:
    """The steps that each two labels share, beyond the one by which an end and a start may be rounded."""
    shared: dict[tuple[str, str], int] = {}
    for _, own in states.sort_values("first").groupby("animal"):
        reach: dict[str, int] = {}
        for label, first, last in own[COLUMNS[1:]].itertuples(index=False):
            for other, end in reach.items():
                if other != label and end > first + 1:
                    pair = min(label, other), max(label, other)
                    shared[pair] = shared.get(pair, 0) + min(end, last) - first
            reach[label] = max(last, reach.get(label, 0))
    return shared


def _of_layer(bouts: pd.DataFrame, names: set[str]) -> pd.DataFrame:
    """The other layers' bouts lie beneath, as none of this one's."""
    is_other = ~bouts["label"].isin([*names, NONE])
    is_of_pair = bouts["is_of_pair"][bouts["label"].isin(names)].any()
    is_beneath = is_other | ((bouts["label"] == NONE) & (bouts["is_of_pair"] != is_of_pair))
    own = bouts.assign(label=bouts["label"].mask(is_other, NONE), kind=bouts["kind"].mask(is_beneath, GAP))
    if bouts["is_of_pair"].any() and not is_of_pair:
        is_scored = bouts["animal"].isin(bouts["animal"][~bouts["is_of_pair"]])
        own = own[is_scored]  # the pair's labels say nothing of an animal whose own were not scored
    return own.sort_values("kind", kind="stable")[COLUMNS]


def _without_twins(layers: list[Taught]) -> list[Taught]:
    anew = {name for taught in layers if taught.lesson for name in taught.names}
    kept = [
        taught if taught.lesson else replace(taught, names=[NONE if name in anew else name for name in taught.names])
        for taught in layers
    ]
    return [taught for taught in kept if set(taught.names) != {NONE}]
