"""Fanti's Figures 4.1 and 4.2: local or global invariance, on a decomposable or a loopy graph, with one phase."""

from pathlib import Path

import numpy as np
from displays import displays, measure, walks
from matplotlib.figure import Figure
from page import IMAGES, header

import pgm_motion as pgm

ROOT = Path(__file__).parent.parent
SONG, FANTI = (pgm.declare(ROOT / "models" / name) for name in ("song-triangulated.toml", "fanti-loopy.toml"))
MODELS = {
    "local, decomposable": (SONG, "dynamic-programming"),
    "local, loopy": (
        FANTI.model_copy(update={"invariance": "local"}),
        pgm.inference.LoopyRecipe(samples=0, restarts=0),
    ),
    "global, decomposable": (SONG.model_copy(update={"invariance": "global"}), "centroid-em"),
    "global, loopy": (FANTI, "centroid-em"),
}
VISIBLE, FRAMES = (4, 7, 11), 700

if __name__ == "__main__":
    training, people, results = walks("train"), walks("test"), {}
    print(header("Model", *(f"{count} visible" for count in VISIBLE)))
    for name, (declaration, recipe) in MODELS.items():
        fitted = pgm.fit(declaration, training)
        results[name] = [measure(fitted, displays(people, visible, FRAMES), recipe) for visible in VISIBLE]
        cells = [f"""{each["best labeling's recall"]:.2f}, {each["detection"]:.2f} |""" for each in results[name]]
        print(f"| {name} |", *cells)

    figure = Figure(figsize=(9, 7.5), layout="constrained")
    (song, fanti), (labeling, detection) = figure.subplots(2, 2)
    for ax, name in ((song, "local, decomposable"), (fanti, "global, loopy")):
        for visible, found, style in zip(VISIBLE, results[name], (":", "--", "-"), strict=True):
            with_body, without = found["log odds"]
            alarms = np.linspace(0, 1, 201)
            hits = (with_body[:, None] >= np.quantile(without, 1 - alarms)).mean(0)
            ax.plot(alarms, hits, f"k{style}", label=f"{visible} visible")
        ax.set(title=f"Figure 4.1: {name}", xlabel="false alarms", ylabel="detections", ylim=(0, 1.02))
    for ax, key, title in (
        (labeling, "best labeling's recall", "parts labeled correctly"),
        (detection, "detection", "detection at 10% false alarms"),
    ):
        for name, found in results.items():
            ax.plot(VISIBLE, [each[key] for each in found], "o--" if "local" in name else "o-", label=name)
        ax.set(title=f"Figure 4.2: {title}", xlabel="visible parts, of 14", xticks=VISIBLE, ylim=(0, 1.02))
    for ax in (song, labeling):
        ax.legend(loc="lower right")
    figure.savefig(IMAGES / "invariance.png", dpi=90)
