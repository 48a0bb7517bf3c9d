"""Whole trials from many labs, each named under priors that were fitted without its lab; and their speed and gaps."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import marker_pairs as pairs
import marker_priors as fitting
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from page import IMAGES, header

import pgm_motion as pgm
from pgm_motion.data.netcdf import write_netcdf
from pgm_motion.models.body.markers.trial_priors import TrialPriors, shipped_priors
from pgm_motion.models.body.trial import TrialJob

SURE = 0.95
BINS = [0, 0.4, 0.6, 0.8, 0.9, 0.95, 0.99, 1]
KINDS = {
    "static": "The same session, as recorded",
    "stranger": "Another person, as recorded",
    "subset": "More markers than the model has, as recorded",
    "legs": "Another lab's legs, with gaps and ghosts",
    "unlike": "Another marker set",
}


def priors_without(labs: set[str]) -> dict[str, TrialPriors]:
    """One step from the shipped priors, to the optimum of the linear form that lacks every pair of that lab."""
    shipped = shipped_priors()
    cases = fitting.with_rivals(fitting.naming_cases(shipped.joins), shipped.names), fitting.joining_cases()
    choices = [fitting.choices_of(*both) for both in zip(cases, shipped, strict=True)]
    return {
        lab: TrialPriors(
            *(
                fitting.solved([case for case in own if lab not in case.labs], present, step_deviation=1.0)[0]
                for own, present in zip(choices, shipped, strict=True)
            )
        )
        for lab in labs
    }


def verdicts(pair: pairs.Pair, priors: TrialPriors) -> pd.DataFrame:
    """Of the points that are a marker of the model, or are given a name. Any point counts for another marker set."""
    model = pairs.fitted(pair.training)
    trial = pairs.recording(pair.test)
    if pair.kind == "legs":
        trial = pairs.damaged(trial, fitting.random_for(pair, "benchmark"), len(trial.frames), severity=1)
    labeled = TrialJob(model, trial, priors=priors).label()
    name = labeled.verdicts.name
    tracklet = labeled.tracklets.of_point
    given = np.array([*model.parts, ""])[np.where(name < 0, -1, name % len(model.parts))][tracklet]
    truth = trial.labels[labeled.tracklets.frames.rows]
    is_marker = np.isin(truth, model.parts) & (pair.kind != "unlike")
    table = pd.DataFrame(
        {
            "is_marker": is_marker,
            "is_right": np.where(is_marker, given == truth, given == ""),
            "probability": labeled.verdicts.probability[np.arange(len(name)), name][tracklet],
        }
    )
    return table[(truth != pairs.UNSCORED) & (is_marker | (given != "") | (pair.kind == "unlike"))]


def accuracy() -> None:
    chosen = pairs.listed("sessions") + [pair._replace(kind="legs") for pair in pairs.legs()]
    priors = priors_without({pair.labs[1] for pair in chosen})
    tables = {pair: verdicts(pair, priors[pair.labs[1]]) for pair in chosen}
    print(header("Pairs", "Number", "Mean recall", "Worst recall", "Sure and right", "Sure and wrong", "At worst"))
    for kind, title in KINDS.items():
        own = [table for pair, table in tables.items() if pair.kind == kind]
        recall = pd.Series([table["is_right"][table["is_marker"]].mean() for table in own])
        right = np.array([((table["probability"] > SURE) & table["is_right"]).mean() for table in own])
        wrong = np.array([((table["probability"] > SURE) & ~table["is_right"]).mean() for table in own])
        figures = recall.mean(), recall.min(), right.mean(), wrong.mean(), wrong.max()
        print(f"| {title} | {len(own)} |", *(f"{value:.4f} |".replace("nan ", "") for value in figures))
    plot_calibration(pd.concat(table.assign(weight=1 / len(table)) for table in tables.values()))


def plot_calibration(table: pd.DataFrame) -> None:
    """Each pair counts alike."""
    sums = table[["probability", "is_right"]].mul(table["weight"], axis=0).assign(weight=table["weight"])
    sums = sums.groupby(pd.cut(table["probability"], BINS), observed=True).sum()
    stated, right = (sums[column] / sums["weight"] for column in ("probability", "is_right"))
    figure, axes = plt.subplots(figsize=(4.8, 4.2), layout="constrained")
    axes.plot([0, 1], [0, 1], color="0.7", linestyle="--")
    axes.plot(stated, right, marker="o")
    labels = [f"{low:g} to {high:g}: {share:.1%}" for low, high, share in shares_of(sums)]
    axes.text(0.98, 0.03, "\n".join(["Share of all verdicts", *labels]), ha="right", va="bottom", fontsize=8)
    axes.set(xlabel="Stated probability", ylabel="Share that is right", title="Each lab left out in turn")
    figure.savefig(IMAGES / "calibration.png", dpi=110)


def shares_of(sums: pd.DataFrame) -> list[tuple[float, float, float]]:
    return [(bin_.left, bin_.right, weight / sums["weight"].sum()) for bin_, weight in sums["weight"].items()]


def speed_and_size() -> None:
    ratios = []
    sizes = []
    for pair in pairs.listed("sessions"):
        model = pairs.fitted(pair.training)
        table = pairs.recording(pair.test).table
        trial = pgm.read(table.drop(columns="label"))
        seconds = []
        for _ in range(3):
            start = time.perf_counter()
            posterior = pgm.infer(model, trial)
            seconds.append(time.perf_counter() - start)
        ratios.append(len(trial.frames) / trial.rate() / min(seconds))
        with TemporaryDirectory() as folder:
            pgm.write(pgm.posterior.labeled_recording(posterior, trial), labeled := Path(folder, "a.c3d"), units="mm")
            write_netcdf(pgm.infer(model, labeled), saved := Path(folder, "posterior.nc"))
            sizes.append(saved.stat().st_size / labeled.stat().st_size)
    print(f"the median trial runs at {np.median(ratios):.0f} times real time, and the slowest at {min(ratios):.1f}")
    print(f"a posterior is {np.median(sizes):.1f} times a C3D of its points alone, and at most {max(sizes):.1f}")


def gaps() -> None:
    covered = {}
    for path in sorted({pair.test for pair in pairs.listed("sessions")}):
        whole = pairs.recording(path)
        whole = pgm.read(whole.table[~whole.table["label"].isin(["", pairs.UNSCORED])], fps=whole.rate())
        misses = []
        for variant in range(3):
            trial = pairs.damaged(whole, fitting.random_for(path, variant), len(whole.frames), severity=1)
            filled = pgm.posterior.fill_gaps(trial).table.query("modelled == 1").astype({"label": str})
            both = filled.merge(whole.table.astype({"label": str}), on=["frame", "label"], suffixes=("", "_true"))
            offsets = both[pairs.XYZ].to_numpy() - both[[f"{axis}_true" for axis in pairs.XYZ]].to_numpy()
            misses.append(np.linalg.norm(offsets, axis=1) / both["sd"].to_numpy())
        covered[path] = np.mean(np.concatenate(misses) < 2)
    by_lab = pd.Series(covered).groupby(pairs.lab_of).mean()
    spread = f"from {by_lab.min():.0%} to {by_lab.max():.0%} by lab"
    print(f"{by_lab.mean():.1%} of filled points are within two deviations, {spread}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    accuracy()
    speed_and_size()
    gaps()
