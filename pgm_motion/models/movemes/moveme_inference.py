"""From a recording to the tree of its posterior, and from that back to its program."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.measurements import reach_of
from pgm_motion.data.series import Series
from pgm_motion.data.spelling import in_order
from pgm_motion.errors import InputError
from pgm_motion.models.engine_recipes import EngineRecipe
from pgm_motion.models.movemes.encoder import Encoder
from pgm_motion.models.movemes.fitted_movemes import LEVELS, FittedMovemes
from pgm_motion.models.movemes.markov import Decoded
from pgm_motion.models.movemes.mix_ups import LEAST_STRETCH
from pgm_motion.models.movemes.profiles import Profiles
from pgm_motion.models.movemes.size_and_vertical import sampled
from pgm_motion.models.movemes.stepping import Company, Reader, Steps
from pgm_motion.models.movemes.tilting import Tilt
from pgm_motion.models.movemes.variants import as_dataset, saved_tilts, tilts_of
from pgm_motion.posterior.groups import (
    CHAINS,
    SAMPLE,
    UNORDERED,
    USUAL_DRAWS,
    constant_likelihood,
    group,
    posterior_tree,
    usual_draws,
)

COLUMNS = {  # the second dimension of each of the steps' arrays that has one
    "movement": "motion",
    "company": "distance",
    "edge": "edge_part",
    "wall": "wall_depth",
    "hidden": "name",
    "middle": "middle_axis",
    "heading": "direction",
    "spot": "ground_axis",
    "zones": "zone",
}


def segment_tree(
    fitted: FittedMovemes, series: Sequence[Series], draws: int | None, seed: int, engine: EngineRecipe | None = None
) -> xr.DataTree:
    """Segment the individuals of one recording, which share its frames."""
    _check_together(series)
    encoder = fitted.encoder
    first = series[0]
    draws = usual_draws(len(series) * encoder.count(first)) if draws is None else draws
    rng = np.random.default_rng(seed)
    readers = [Reader(encoder, individual) for individual in series]
    steps = [reader.steps(range(encoder.count(reader.series))) for reader in readers]
    taught: list[dict[str, Decoded]] = [{}] * len(series)
    if fitted.behaviours:
        taught = fitted.behaviours.infer(encoder, encoder.in_company(series, steps), CHAINS * draws, rng)
    tilts = [tilts_of(fitted, *own, np.random.default_rng([seed, 1])) for own in zip(series, steps, strict=True)]
    movemes = (_movemes(fitted, *own, engine, draws, rng) for own in zip(steps, tilts, strict=True))
    levels = [_levels(fitted, one, limbs, rng) | own for one, limbs, own in zip(steps, movemes, taught, strict=True)]
    individuals = {"individual": pd.Index([individual.individual for individual in series], dtype=object)}
    step_of_frame = np.minimum(first.frame_rows * encoder.rate / first.fps, encoder.count(first) - 1)
    at = step_of_frame.round().astype(int)
    by_frame = [_by_frame(own, one, at) for own, one in zip(levels, steps, strict=True)]
    by_step = [_by_step(own["moveme"], one, encoder) for own, one in zip(levels, steps, strict=True)]
    groups = {
        "segments": _stacked(by_frame, individuals | {"frame": first.first + np.arange(len(at))}),
        "steps": _stacked(by_step, individuals | _names(fitted)),
    }
    if first.rows is not None:
        groups["segments"].coords["step_of_frame"] = "frame", step_of_frame
    if encoder.axes > 1:
        groups["steps"]["zoom"] = "individual", [reader.setting.zoom for reader in readers]
    if fitted.tilting:
        groups["constant_data"] = as_dataset(tilts)
    if draws:
        groups["posterior"] = _draws(levels, steps, encoder, rng).assign_coords(individuals)
        evidence = xr.DataArray([own["moveme"].log_likelihood for own in levels], dims=("individual", "step"))
        groups["log_likelihood"] = constant_likelihood("features", evidence, draws)
    facts: dict[str, Any] = {"agreement": fitted.agreement, "fps": first.fps, "rate": encoder.rate, "up": encoder.up}
    facts |= {"reach": reach_of(first.values[sampled(len(first.values), 100_000)])} if encoder.axes == 2 else {}
    facts |= {"unit": encoder.arena.unit} if encoder.arena else {}
    return posterior_tree(
        {**groups, "model": _without_lessons(fitted).to_tree()},
        "movemes",
        first.source,
        engine.name if engine else fitted.declaration.method,
        **facts,
    )


def _check_together(series: Sequence[Series]) -> None:
    spans = {(individual.source, individual.first, len(individual.values)) for individual in series}
    if len(spans) != 1 or len({individual.individual for individual in series}) < len(series):
        raise InputError("infer takes one recording at a time")


def _without_lessons(fitted: FittedMovemes) -> FittedMovemes:
    """They are large, and of other recordings."""
    return replace(fitted, behaviours=fitted.behaviours and fitted.behaviours.without_lessons())


def moveme_names(fitted: FittedMovemes) -> list[str]:
    return in_order(fitted.names)


def _names(fitted: FittedMovemes) -> dict[str, Any]:
    names = {"name": fitted.encoder.names, "moveme_name": moveme_names(fitted)}
    names |= {"behaviour_name": fitted.behaviours.names} if fitted.behaviours else {}
    return names | ({"zone": list(fitted.encoder.arena.zones)} if fitted.encoder.arena else {})


def _movemes(
    fitted: FittedMovemes,
    steps: Steps,
    tilts: list[Tilt],
    engine: EngineRecipe | None,
    draws: int,
    rng: np.random.Generator,
) -> dict[str, Decoded]:
    """By the model's own passes. An engine of the general ones then puts its answers in their place."""
    limbs = fitted.movemes(steps, CHAINS * draws, rng, tilts)
    if engine and isinstance(profiles := fitted.dictionary, Profiles):
        program = partial(fitted.program(tilts), fitted.given(steps))
        chances, states = engine.solve(program, draws or USUAL_DRAWS, int(rng.integers(2**31))).in_time(
            "state_", len(steps.seen)
        )
        drawn = profiles.owner[states[:, :draws]].reshape(-1, len(chances))
        limbs["body"].fill(
            slice(None), chances @ np.eye(profiles.classes)[profiles.owner], drawn, limbs["body"].log_likelihood
        )
    return limbs


def _levels(
    fitted: FittedMovemes, steps: Steps, limbs: dict[str, Decoded], rng: np.random.Generator
) -> dict[str, Decoded]:
    """Each level above the movemes is given the verdicts of the one below it, and has its best path for its own."""
    levels = {"moveme": limbs.pop("body")}
    draws = len(levels["moveme"].draws)
    symbols = levels["moveme"].verdict
    for level, grouping in zip(LEVELS[1:], fitted.groupings, strict=False):
        path = grouping.best_path(symbols, steps.known)
        levels[level] = grouping.infer(symbols, steps.known, draws, rng)._replace(verdict=path)
        symbols = path
    if (names := moveme_names(fitted)) != fitted.names:
        merged = np.array([names.index(name) for name in fitted.names], np.int8)
        levels["moveme"] = levels["moveme"].renumbered(merged, len(names))
    return levels | {f"moveme_{limb}".replace("/", "_"): decoded for limb, decoded in limbs.items()}


def _by_frame(levels: dict[str, Decoded], steps: Steps, at: np.ndarray) -> dict[str, tuple]:
    columns = {level: decoded.verdict.astype(np.int16) for level, decoded in levels.items()}
    columns |= {f"{level}_probability": decoded.probability.astype(float) for level, decoded in levels.items()}
    return {name: (("frame",), values[at]) for name, values in (columns | {"known": steps.known}).items()}


def _by_step(movemes: Decoded, steps: Steps, encoder: Encoder) -> dict[str, tuple]:
    arrays = {name: (("step", COLUMNS.get(name))[: values.ndim], values) for name, values in steps._asdict().items()}
    posture = encoder.places(steps.posture)
    posture *= encoder.size
    return arrays | {
        "posture": (("step", "name", "axis"), posture),
        "moveme": (("step",), movemes.verdict.astype(np.int16)),
        "features": (("step", "feature"), encoder.features(steps)),
        "moveme_probability": (("step", "moveme_name"), movemes.shares),
    }


def _stacked(individuals: list[dict[str, tuple]], coordinates: dict[str, Any]) -> xr.Dataset:
    """Each array is let go as it is stacked."""
    arrays = {}
    for name in list(individuals[0]):
        dims, values = zip(*(own.pop(name) for own in individuals), strict=True)
        arrays[name] = ("individual", *dims[0]), np.stack(values) if len(values) > 1 else values[0][None]
    return xr.Dataset(arrays, coordinates)


def _draws(
    levels: list[dict[str, Decoded]], steps: list[Steps], encoder: Encoder, rng: np.random.Generator
) -> xr.Dataset:
    drawn = {level: [own[level].draws for own in levels] for level in levels[0]}
    drawn["lapse"] = [encoder.lapses.infer(own.stretch, own.seen, len(drawn["moveme"][0]), rng).draws for own in steps]
    shape = CHAINS, -1, len(steps), len(steps[0].known)
    dims = *SAMPLE, "individual", "step"
    return xr.Dataset({name: (dims, np.stack(own, 1).reshape(shape), UNORDERED) for name, own in drawn.items()})


def model_of(posterior: xr.DataTree) -> FittedMovemes:
    if "model" not in posterior.children:
        raise InputError("this posterior does not hold its model; run `segment --posterior` again")
    return FittedMovemes.from_tree(posterior.children["model"])


def steps_of(posterior: xr.DataTree, encoder: Encoder) -> list[Company]:
    """As `Encoder.in_company` gave them. A posterior of format 2 does not say where its animals were."""
    saved = group(posterior, "steps")
    every = []
    for own in (saved.isel(individual=number) for number in range(saved.sizes["individual"])):
        known = own["known"].values
        widths = {"middle": encoder.axes, "heading": 2} if encoder.axes > 1 else {}
        arrays: dict[str, np.ndarray] = {
            name: np.zeros((len(known), widths.get(name, 0)), np.float32) for name in Steps._fields
        }
        arrays |= {"seen": known, "hidden": np.zeros(own["posture"].shape[:2], bool)}
        arrays |= {"stretch": np.full(len(known), LEAST_STRETCH)}
        arrays |= {name: own[name].values for name in Steps._fields if name in own}
        posture = (arrays["posture"] - encoder.template) / encoder.size
        every.append(Steps(**arrays | {"posture": posture.reshape(len(known), -1).astype(np.float32)}))
    return [Company.of(own, [other for other in every if other is not own], encoder.is_social) for own in every]


def bound_program(posterior: xr.DataTree) -> Callable[[], None]:
    """Each individual's chains, with sites such as `0/moveme/state_5`."""
    import torch  # importing it takes seconds
    from pyro.contrib.autoname import scope

    fitted = model_of(posterior)
    company = steps_of(posterior, fitted.encoder)
    chains: dict[str, tuple] = {}
    for number, (steps, _) in enumerate(company):
        chains[f"{number}/lapse"] = fitted.encoder.lapses.program, torch.as_tensor(steps.stretch).double(), steps.seen
        chains[f"{number}/moveme"] = fitted.program(tilts := saved_tilts(posterior, number)), fitted.given(steps)
        symbols = fitted.movemes(steps, tilts=tilts)["body"].verdict
        for level, grouping in zip(LEVELS[1:], fitted.groupings, strict=False):
            chains[f"{number}/{level}"] = grouping.program, torch.as_tensor(symbols).long(), steps.known
            symbols = grouping.best_path(symbols, steps.known)
    for number, own in enumerate(fitted.behaviours.evidence(fitted.encoder, company) if fitted.behaviours else ()):
        for column, (layer, scores, seen) in own.items():
            chains[f"{number}/{column}"] = layer.program, torch.as_tensor(scores).double(), seen

    def program() -> None:
        for name, (chain, *given) in chains.items():
            individual, level = name.split("/")
            scope(scope(chain, level), individual)(*given)

    return program
