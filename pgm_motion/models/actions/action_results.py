"""What some clips show, as an ArviZ tree, and the tables that `classify` writes."""

from collections.abc import Mapping
from pathlib import PurePath

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp, softmax

from pgm_motion.models.actions.fitted_actions import NO_ACTION, NO_CLASS, FittedActions
from pgm_motion.models.actions.scanning import ActionMatches
from pgm_motion.models.actions.weighing import MEASURES
from pgm_motion.posterior.groups import (
    CHAINS,
    SAMPLE,
    UNORDERED,
    constant_likelihood,
    group,
    posterior_tree,
    usual_draws,
)
from pgm_motion.vision.projections import FPS


def action_tree(
    fitted: FittedActions, matches: Mapping[str, list[ActionMatches]], draws: int | None, seed: int
) -> xr.DataTree:
    """A clip's verdict is of whoever moves most in it.

    One in a folder with an action's name is taken to show that action, for the report alone.
    """
    overall = np.array([people[0].overall for people in matches.values()])
    clips = _verdicts(fitted, "clip", overall)
    known = {name.casefold(): name for name in fitted.names}
    clips["truth"] = (
        "clip",
        np.array([known.get(PurePath(file).parent.name.casefold(), "") for file in matches], object),
    )
    clips["file"] = "clip", np.array(list(matches), object)
    timelines = [
        _spans(fitted, person_matches, clip, person)
        for clip, people in enumerate(matches.values())
        for person, person_matches in enumerate(people)
    ]
    spans = xr.concat(timelines, "span")
    observed = {name: (("clip", "action"), overall[..., number]) for number, name in enumerate(MEASURES)}
    groups = {"clips": clips, "spans": spans, "observed_data": xr.Dataset(observed, {"action": fitted.names})}
    draws = usual_draws(len(matches)) if draws is None else draws
    if draws:
        numbers = {"clip": np.arange(len(matches))}
        chance = np.random.default_rng(seed).random((CHAINS, draws, len(matches), 1))
        log_joint = fitted.scale.log_joint(overall)
        drawn = (softmax(log_joint, axis=1).cumsum(1)[:, :-1] <= chance).sum(-1)
        shown = np.where(clips["score"].isnull().any("action"), -1, drawn)
        groups["posterior"] = xr.Dataset({"shown": ((*SAMPLE, "clip"), shown, UNORDERED)}, numbers)
        evidence = np.nan_to_num(logsumexp(log_joint, axis=1))
        groups["log_likelihood"] = constant_likelihood("features", xr.DataArray(evidence, numbers), draws)
    source = next(iter(matches)) if len(matches) == 1 else f"{len(matches):,} clips"
    return posterior_tree({**groups, "model": fitted.to_tree()}, "actions", source, "enumeration")


def _verdicts(fitted: FittedActions, dim: str, matches: np.ndarray) -> xr.Dataset:
    log_joint = fitted.scale.log_joint(matches)
    verdict = np.array([*fitted.names, NO_CLASS], object)[np.nan_to_num(log_joint).argmax(1)]
    variables = {
        "verdict": (dim, np.where(np.isnan(matches[:, 0, 0]), NO_ACTION, verdict)),
        "untaught": (dim, softmax(log_joint, axis=1)[:, -1]),
        "score": ((dim, "action"), matches[..., 0]),
        "probability": ((dim, "action"), softmax(log_joint[:, :-1], axis=1)),
    }
    return xr.Dataset(variables, {"action": fitted.names})


def _spans(fitted: FittedActions, matches: ActionMatches, clip: int, person: int) -> xr.Dataset:
    best = np.arange(len(matches.score)), np.nan_to_num(fitted.scale.log_joint(matches.by_span))[:, :-1].argmax(1)
    return _verdicts(fitted, "span", matches.by_span).assign(
        of_clip=("span", np.full(len(matches.score), clip)),
        person=("span", np.full(len(matches.score), person)),
        start=("span", matches.first[:-1] / FPS),
        stop=("span", matches.first[1:] / FPS),
        mirrored=("span", matches.mirrored[best]),
        place=(("span", "member", "xyt"), matches.places[best]),
    )


def class_table(posterior: xr.DataTree) -> pd.DataFrame:
    """A row for each clip: its `file`, its `action`, and each action's probability."""
    clips = group(posterior, "clips")
    return _with_probabilities(pd.DataFrame({"file": clips["file"].values, "action": clips["verdict"].values}), clips)


def action_timeline(posterior: xr.DataTree) -> pd.DataFrame:
    """A row for each span of about a second: its `action`, and the `time` and pixel at which its landmark was found."""
    spans = group(posterior, "spans")
    table = pd.DataFrame(
        {
            "file": group(posterior, "clips")["file"].values[spans["of_clip"]],
            "start": spans["start"],
            "stop": spans["stop"],
        }
    )
    table[["x", "y", "time"]] = spans["place"].values[:, 0].round(2)
    table = _with_probabilities(table.assign(action=spans["verdict"].values), spans)
    return table.assign(person=people_of(spans)) if people_of(spans).any() else table


def people_of(spans: xr.Dataset) -> np.ndarray:
    """Whose each span is, from zero. Format 1 has one person to a clip."""
    return spans["person"].values if "person" in spans else np.zeros(spans.sizes["span"], int)


def confusion(posterior: xr.DataTree) -> pd.DataFrame:
    """For the clips in folders named after actions, how many of each action (row) got each verdict (column)."""
    clips = group(posterior, "clips")
    names = list(group(posterior, "clips")["action"].values)
    counts = pd.crosstab(clips["truth"].values, clips["verdict"].values, rownames=["truth"], colnames=["verdict"])
    counts = counts.reindex(names, columns=[*names, NO_CLASS, NO_ACTION], fill_value=0)
    return counts.drop(columns=[name for name in (NO_CLASS, NO_ACTION) if not counts[name].any()])


def _with_probabilities(table: pd.DataFrame, verdicts: xr.Dataset) -> pd.DataFrame:
    """An action's probability is given that one of them is shown."""
    table = table.join(pd.DataFrame(verdicts["probability"].values.round(6), columns=verdicts["action"].values))
    return table.assign(**{NO_CLASS: verdicts["untaught"].values.round(6)}) if "untaught" in verdicts else table
