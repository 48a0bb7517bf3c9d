"""The numbers in the trial's program. `benchmarks/marker_priors.py` fits them, and writes `priors.toml`.

All are positive. Lengths are in body radii. A pair that starts with `least` and `most` gives the values at the
tightest and the loosest level of placement, and those between are spaced geometrically.
"""

import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple

FILE = Path(__file__).with_name("priors.toml")


class NamePriors(NamedTuple):
    """The defaults are where the fit starts, and the medians of its prior."""

    # How far a marker is from its place.
    least_offset: float = 0.004
    most_offset: float = 0.03
    sparseness: float = 0.3  # the power by which that grows with the distance to its neighbours
    displaced_offset: float = 3.0  # times as far, for a marker that is displaced
    displaced_room: float = 0.2  # and at the loosest level, this share of the distance to its neighbours too
    displaced_odds: float = 0.06
    unanchored_odds: float = 4.0  # times those odds, for a marker with no landmark
    inferred_offset: float = 0.03  # of one that training never showed
    least_build: float = 0.004  # the share by which a distance differs, beyond the body's size
    most_build: float = 0.05
    least_size: float = 0.01  # the scale of the logarithm of that size
    most_size: float = 0.12
    loosest_odds: float = 1.0  # of the loosest level against the tightest
    # How a tie's median distance misses the model's.
    moving: float = 0.7  # by this share of its spread in the trial
    trained: float = 0.7  # and of its spread in training
    least_bending: float = 0.015  # and of its length, where a joint may lie between: by the posture, as turns are
    most_bending: float = 0.1
    unseen: float = 0.05  # and of its length, for two tracks that are hardly seen together
    flexing: float = 0.3  # the share of its spread by which it is shorter, as a limb that moves is seldom straight
    freedom: float = 3.0
    tail: float = 2.0
    gain: float = 0.5  # the width of the rival density, as a share of the room around the two tracks
    crowding: float = 0.6  # the power of that room; the rest goes to the tie's length
    # How far a tie turns from its direction in training, in radians.
    least_turn: float = 0.15  # in the posture that is most like the training one
    most_turn: float = 0.8
    unlike_odds: float = 0.3  # of the least like posture against that
    turning_offset: float = 1.0  # times the angle that its markers' offsets make
    wandering: float = 1.0  # the variance that is added as its mean direction shrinks to nothing
    turn_weight: float = 0.7
    # How far a tie may spread through the trial.
    least_spread: float = 0.015
    rigid_spread: float = 0.04  # a share of its length, within a segment
    jointed_spread: float = 0.12  # and otherwise
    trained_spread: float = 1.5
    slackness: float = 0.5  # the power by which a wider spread is doubted
    # How a marker's ties share its three degrees of freedom.
    tightest_freedoms: float = 3.0
    loosest_freedoms: float = 3.0
    least_weight: float = 0.7
    nearness: float = 1.0  # the power by which a nearer neighbour weighs more
    shadowed: float = 0.5  # the weight of a neighbour that lies behind a nearer one
    steady: float = 0.15  # the spread, as a share of its length, at which a tie weighs half
    rigid_weight: float = 1.0  # the further weight of a tie that is rigid in the trial
    rigid: float = 0.01  # the spread at which half of that remains
    displaced_weight: float = 0.3
    # Which way round a corner of four markers is.
    corner_weight: float = 0.6
    odd_corner: float = 0.05
    corner_offset: float = 1.0
    corner_bending: float = 0.15
    # What a track shows by itself, as odds of its being a marker.
    brevity: float = 3.0  # the power of its coverage
    still_odds: float = 0.6  # if it stands still, where all else in the trial moves
    lagging_odds: float = 0.02  # if its own neighbours move too
    returning_odds: float = 0.3  # of a further track with one name
    # Counts. The first three pairs are Beta priors on the share of a kind of names that is in use.
    usual_used: float = 4.0
    usual_unused: float = 0.3
    optional_used: float = 0.4
    optional_unused: float = 0.6
    calibration_used: float = 0.05
    calibration_unused: float = 1.0
    lopsided_odds: float = 0.2  # that a name is in use and its twin on the other side is not
    first_spare: float = 0.3  # a further spare has the odds (first_spare + spares) / (many_spares + spares)
    many_spares: float = 15.0
    spare_odds: float = 1.0  # times that
    body_odds: float = 1.0
    further_body_odds: float = 1e-5


class JoinPriors(NamedTuple):
    """Likewise, for how tracklets join into tracks."""

    noise: float = 0.008  # by which the steadiest distance may still differ
    moving: float = 1.0  # and this share of its spread
    unseen: float = 0.15  # and this share of its length, for two tracks that are hardly seen together
    poses_shown: float = 0.25  # the seconds together after which half of that remains
    nearby: float = 0.1  # by which a ghost near a marker misses it
    wider: float = 3.0  # and times the distance's own variance
    freedom: float = 3.0
    tail: float = 2.0
    weight: float = 0.5  # of each tie
    steady: float = 0.15  # the deviation at which a tie weighs half of that
    repetition: float = 1.0  # the power by which that falls for a tracklet with many ties, which err alike
    witnessing: float = 1.5  # the power by which it weighs less for the lower coverage of its two tracks
    returning_odds: float = 0.5  # that a tracklet is in a track which is nearly always seen
    brevity: float = 1.5  # the power of that track's coverage
    length: float = 0.3  # the power of the tracklet's seconds
    cleanness: float = 0.7  # the power by which those odds fall with the trial's clutter
    ghost_life: float = 1.0  # seconds
    least_miss: float = 0.015  # by which a marker misses its path after any gap
    drift: float = 0.2  # further radii for each second of the gap
    swerve: float = 0.4  # and a share of the way that it goes in them
    bridge: float = 0.3  # by which another point nearby misses that path
    bridge_weight: float = 0.7
    ghost_bridge: float = 0.3  # how much less readily a ghost takes up its path


class TrialPriors(NamedTuple):
    names: NamePriors
    joins: JoinPriors


@cache
def shipped_priors() -> TrialPriors:
    tables = tomllib.loads(FILE.read_text(encoding="utf-8"))
    return TrialPriors(NamePriors(**tables["names"]), JoinPriors(**tables["joins"]))
