"""Filipovych and Ribeiro 4.2 on the Weizmann clips, leaving one person out, and the speed of `classify`."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from displays import data_folder
from page import header
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics.pairwise import chi2_kernel
from sklearn.svm import SVC
from timing import peak_of

import pgm_motion as pgm
from pgm_motion.models import Actions
from pgm_motion.vision.projections import FPS, projections_of

WORDS = 200


def constellations(declared: Actions, training: np.ndarray, truth: np.ndarray, testing: np.ndarray) -> np.ndarray:
    fitted = pgm.fit(declared, {name: training[truth == name] for name in sorted(set(truth))})
    return pgm.posterior.class_table(pgm.infer(fitted, list(testing)))["action"].to_numpy()


def bag_of_words(training: np.ndarray, truth: np.ndarray, testing: np.ndarray) -> np.ndarray:
    """Histograms of the same dynamics descriptors, mirrored too, in a chi-squared support vector machine."""
    flows = [np.vstack(projections_of(clip).flow).astype(np.float32) for clip in (*training, *testing)]
    words = MiniBatchKMeans(WORDS, random_state=0, n_init=1).fit(np.vstack(flows[: len(training)])[::5])
    bags = np.array([np.bincount(words.predict(each), minlength=WORDS) / len(each) for each in flows])
    return SVC(C=100, kernel=chi2_kernel).fit(bags[: len(training)], truth).predict(bags[len(training) :])


def from_one_clip(training: np.ndarray, truth: np.ndarray, testing: np.ndarray) -> np.ndarray:
    """Taught by one person, who comes before the tested one in the alphabet, or else last."""
    people = [clip.stem.split("_")[0] for clip in training]
    teacher = max((person for person in people if person < testing[0].stem.split("_")[0]), default=max(people))
    chosen = np.array(people) == teacher
    return constellations(Actions(), training[chosen], truth[chosen], testing)


def accuracy(method: Callable, clips: list[Path]) -> str:
    (who, what), paths = np.array([clip.stem.split("_") for clip in clips]).T, np.array(clips)
    folds = [who == person for person in sorted(set(who))]
    right = sum((method(paths[~held], what[~held], paths[held]) == what[held]).sum() for held in folds)
    return f"{right} of {len(clips)}"


def speed(clips: list[Path]) -> None:
    with TemporaryDirectory() as folder:
        actions = sorted({clip.stem.split("_")[1] for clip in clips})
        pgm.fit(Actions(), {name: [c for c in clips if c.stem.endswith(name)] for name in actions}).save(
            f"{folder}/model.nc"
        )
        played = sum(len(projections_of(clip).pixel) for clip in clips) / FPS
        os.environ["PGM_MOTION_CACHE"] = folder
        seconds, _ = peak_of(f"classify model.nc {clips[0].parent.resolve()} -o out.csv", folder)
    print(f"`classify`, uncached: {seconds:.0f} s for {played:.0f} s of video ({played / seconds:.1f}x)")


METHODS = {
    "Dynamics and poses": partial(constellations, Actions()),
    "Dynamics alone": partial(constellations, Actions(pose_parts=0)),
    "Poses alone": partial(constellations, Actions(dynamics_parts=0)),
    "From one clip of each action": from_one_clip,
    "Bag of words": bag_of_words,
}

if __name__ == "__main__":
    ten, jobs = sorted((data_folder() / "video/weizmann").glob("*.avi")), sys.argv[1:] or ["accuracy", "speed"]
    if "accuracy" in jobs:
        print(header("Model", "Nine actions", "Ten, with `skip`"))
        for name, method in METHODS.items():
            nine = [clip for clip in ten if not clip.stem.endswith("skip")]
            print(f"| {name} | {accuracy(method, nine)} | {accuracy(method, ten)} |", flush=True)
    if "speed" in jobs:
        speed(ten)
