"""A labeled recording as an ArviZ tree. docs/posteriors.md lists its groups."""

import numpy as np
import xarray as xr
from scipy.special import expit, logit, softmax

from pgm_motion.data.recording import POSITIONS
from pgm_motion.models.body.displays import rows_of
from pgm_motion.models.body.frames.frame_by_frame import LabeledFrames
from pgm_motion.models.body.frames.phase_chain import PhaseChain
from pgm_motion.models.body.frames.pooling import CLUTTER, as_labels, witnessed
from pgm_motion.models.body.frames.recipe import Recipe
from pgm_motion.models.body.frames.states import BodyStates, states_of
from pgm_motion.models.body.frames.verdicts import Labeled
from pgm_motion.models.body.tracklets.answers import ANSWERED_COLUMN
from pgm_motion.models.labeled.labels import NO_PART
from pgm_motion.ops.indices import MISSING
from pgm_motion.posterior.groups import SAMPLE, UNORDERED, group, posterior_tree, untied


def body_tree(labeling: LabeledFrames, recipe: Recipe, seed: int) -> xr.DataTree:
    """Of a recording that was labeled frame by frame."""
    fitted = labeling.fitted
    groups: dict[str, xr.Dataset | xr.DataTree] = {"model": fitted.to_tree()}
    if len(labeling.framings.options) > 1:
        groups["framings"] = labeling.framings.to_dataset()
    states, chains = states_of(labeling)
    chain = chains[0] if len(chains) == 1 else None
    given = chain.variables() if chain else {}
    if labeling.runs[0].summary.draws.score.size:
        groups |= _samples(labeling, chain, np.random.default_rng(seed))
    empty = labeling.scene.empty_frame_log_odds(fitted.parts)
    attributes: dict[str, float] = {"markov_chains": int(recipe.markov_chains), "empty_frame_log_odds": empty}
    attributes |= {"infers_presence": int(labeling.given.presence is None)}
    attributes |= {f"lapses_{name}": rate for name, rate in labeling.lapses._asdict().items()}
    frames = labeling.tracklets.frames
    if frames.looks is not None:
        looks = np.zeros((len(labeling.recording.table), frames.looks.shape[1]), np.float32)
        looks[frames.rows] = frames.looks
        given["looks"] = ("point", "look"), looks
    if given:
        groups["constant_data"] = xr.Dataset(given)
    tree = labeled_tree(labeling, states, groups, recipe, attributes)
    if views := fitted.declaration.views:
        of_phase = group(tree, "model")["view_of_phase"].assign_coords(view=list(views))
        tree["marginals/view_probability"] = group(tree, "marginals")["phase_probability"] @ of_phase
    return tree


def labeled_tree(
    labeled: Labeled, states: BodyStates, groups: dict[str, xr.Dataset | xr.DataTree], recipe: Recipe, attributes: dict
) -> xr.DataTree:
    """Add to these groups what every labeling has, in the recording's own unit, frame numbers and rows."""
    fitted = labeled.fitted
    recording = labeled.recording
    frames = labeled.tracklets.frames
    coords = {"frame": recording.frames, "part": fitted.parts, "axis": list(POSITIONS[: fitted.dimensions])}
    in_order = len(frames.rows) == len(recording.table) and recording.table["frame"].is_monotonic_increasing
    observed = {
        "points": (
            ("point", "feature"),
            frames.points
            if in_order and not any(labeled.scene.mirrored or ())
            else recording.features(fitted.features),
        ),
        "point_frame": ("point", recording.table["frame"].to_numpy()),
    }
    marginals = _marginals(labeled, states)
    if (times := recording.times()) is not None:
        marginals.coords["time"] = ("frame", times)
    groups = groups | {"marginals": marginals, "labels": _labels(labeled, in_order)}
    for name, data in groups.items():
        if isinstance(data, xr.Dataset):
            known = {dim: coords[dim] for dim in coords if dim in data.dims and dim not in data.coords}
            groups[name] = data.assign_coords(known)
    return posterior_tree(
        {**groups, "observed_data": xr.Dataset(observed, {"feature": fitted.features})},
        "body",
        recording.name,
        recipe.name,
        frame_span=np.array(recording.span),
        recipe_settings=recipe.model_dump_json(),
        scene=labeled.scene.model_dump_json(),
        kept_labels=int(labeled.keeps_names and bool(set(recording.parts) & {*fitted.parts, NO_PART})),
        **attributes,
    )


def _labels(labeling: Labeled, in_order: bool) -> xr.Dataset:
    fitted = labeling.fitted
    scene = labeling.scene
    verdicts = labeling.verdicts
    tracklets = labeling.tracklets
    tracklet = tracklets.of_point
    if not in_order:
        tracklet = np.full(len(labeling.recording.table), MISSING, np.int32)
        tracklet[tracklets.frames.rows] = tracklets.of_point
    # A row with a missing value cannot be scored, so only the scene speaks for its being clutter.
    prior = scene.clutter / (scene.clutter + scene.presence * scene.detection_rates(fitted.parts).sum())
    sure = np.append(verdicts.probability[np.arange(len(tracklets)), verdicts.name], np.float32(prior)).clip(0, 1)
    identity, part = np.divmod(np.append(verdicts.name, np.int16(-1)), np.int16(len(fitted.parts)))
    names = np.where(identity < 0, "", np.array(fitted.parts, object)[part])
    variables = {"label": names, "probability": sure} | ({"individual": identity} if scene.bodies != 1 else {})
    by_point = {name: values[tracklet] for name, values in variables.items()} | {"tracklet": tracklet}
    if labeling.keeps_names:
        by_point["kept"] = labeling.recording.labels != ""
    if ANSWERED_COLUMN in (table := labeling.recording.table):
        by_point["answered"] = table[ANSWERED_COLUMN].to_numpy(bool)
    return xr.Dataset({name: ("point", values) for name, values in by_point.items()})


def _marginals(labeling: Labeled, states: BodyStates) -> xr.Dataset:
    verdicts = labeling.verdicts
    unit = labeling.scene.unit
    axes = labeling.fitted.dimensions
    dims = ("individual", "frame")
    shape = verdicts.seen.shape[1:]
    missing = np.subtract(1, verdicts.seen, out=verdicts.seen).clip(0, 1, out=verdicts.seen)
    marginals = xr.Dataset(
        {
            "log_odds": (dims, states.log_odds),
            "present": (dims, expit(states.log_odds + logit(labeling.scene.presence))),
            "assignment": (("tracklet", "individual", "part"), verdicts.probability[:, :-1].reshape(-1, *shape)),
            "missing": ((*dims, "part"), missing.swapaxes(0, 1)),
            "best_labeling": ((*dims, "part"), states.best),
            "centroid": ((*dims, "axis"), states.mean[..., :axes] * unit * labeling.scene.signs(axes)),
            "converged": (dims, states.converged),
        }
    )
    if labeling.fitted.has_globals:
        marginals["phase_probability"] = (*dims, "phase"), states.phase
        marginals["centroid_sd"] = (*dims, "axis"), states.deviation[..., :axes] * unit
        marginals.update(_scale_and_speed(dims, states.mean))
    return marginals.squeeze("individual") if shape[0] == 1 else marginals.assign_coords(individual=np.arange(shape[0]))


def _scale_and_speed(dims: tuple[str, ...], shared: np.ndarray) -> dict[str, tuple]:
    return {"scale": (dims, 1 + shared[..., -2]), "speed": (dims, 1 + shared[..., -1])}


def _samples(labeling: LabeledFrames, chain: PhaseChain | None, rng: np.random.Generator) -> dict[str, xr.Dataset]:
    run = labeling.runs[0]
    scene = labeling.scene
    fitted = labeling.fitted
    axes = fitted.dimensions
    phase, labels, shared, score = (np.moveaxis(array, 0, 2) for array in run.summary.draws)
    rate = np.full(score.shape[:2], scene.presence)
    if labeling.given.presence is None:
        grid = expit(logit(scene.presence) + np.sinh(np.linspace(-6, 6, 241)) / 20)  # finest at the peak
        log_density = np.array([run.log_ratio(share).sum() for share in grid]) + np.log(np.gradient(grid))
        rate = np.interp(rng.random(rate.shape), softmax(log_density).cumsum(), grid)
    present = rng.random(score.shape) < expit(run.summary.log_odds + logit(rate)[..., None])
    absent = np.nonzero(~present)  # with no body, the points say nothing of its phase and globals
    shared[absent] = rng.normal(0, np.sqrt(run.variance[absent[2]]))
    without_body = run.without_body - run.frames.counts * run.frames.points.shape[1] * np.log(scene.unit)
    labels = np.where(present[..., None], labels, MISSING)
    tracklets = labeling.tracklets
    is_linked = len(tracklets) < len(tracklets.frames.points)
    through_time = {}
    if is_linked or any(labeling.lapses) or labeling.keeps_names:
        names = _names(labeling, labels.reshape(-1, *labels.shape[2:]), rng)
        labels = as_labels(names, tracklets, labeling.verdicts.probability).reshape(labels.shape)
        if is_linked:
            through_time["name"] = (*SAMPLE, "tracklet"), names.reshape(*rate.shape, -1), UNORDERED
    rows = labeling.tracklets.frames.rows[run.frames.rows]
    dims = (*SAMPLE, "frame")
    posterior: dict[str, tuple] = {
        "presence_rate": (SAMPLE, rate),
        "present": (dims, present.astype(np.int8)),
        "label": ((*dims, "part"), rows_of(rows, run.frames.start, labels), UNORDERED),
        "centroid": ((*dims, "axis"), (shared[..., :axes] + run.origin) * scene.unit * scene.signs(axes)),
    }
    if fitted.has_globals:
        phase[absent] = rng.choice(len(fitted.weights), len(absent[0]), p=fitted.weights)
        posterior["phase"] = dims, chain.drawn(rate.shape, rng) if chain else phase, UNORDERED
        posterior |= _scale_and_speed(dims, shared)
    return {
        "posterior": xr.Dataset(posterior | through_time),
        "log_likelihood": xr.Dataset({"points": (dims, untied(without_body + run.log_ratio(rate[..., None])))}),
        "sample_stats": xr.Dataset({"lp": (SAMPLE, score.sum(-1, float)), "score": (dims, score)}),
    }


def _names(labeling: LabeledFrames, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From (draw, frame, part) labels of each frame by itself to (draw, tracklet) names."""
    parts = labels.shape[-1]
    names = labeling.lapses.drawn(witnessed(labels, labeling.tracklets, rng.random(len(labels))), parts, rng)
    if labeling.keeps_names:
        tracklets = labeling.tracklets
        kept = np.unique(tracklets.of_point[labeling.recording.labels[tracklets.frames.rows] != ""])
        name = labeling.verdicts.probability[kept].argmax(1)
        names[:, kept] = np.where(name < parts, name, CLUTTER)
    return names
