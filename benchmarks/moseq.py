"""keypoint-MoSeq's model with its default settings: its speed beside our whole fit, and its F1 on the same animals.

Neither its initialisation nor its compilation is timed. Our time is the command's, from start to exit.
"""

import sys
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from animals import SETS, left_out, named_afterwards, recordings, series
from jax_moseq.models import keypoint_slds
from movemes import study, ten_keypoints
from timing import milliseconds

import pgm_motion as pgm

SWEEPS = 200
AR_SWEEPS, FULL_SWEEPS, FULL_KAPPA = 50, 50, 1e4  # its tutorial's two stages, with a tenth of the second's sweeps
LAGS = 3


def started(poses: np.ndarray, front: int, back: int) -> tuple[dict, dict]:
    data = {"Y": jnp.array(poses), "mask": jnp.ones(poses.shape[:2])}
    return data, keypoint_slds.init_model(
        data,
        anterior_idxs=jnp.array([front]),
        posterior_idxs=jnp.array([back]),
        noise_prior=1.0,
        trans_hypparams={"num_states": 100, "gamma": 1e3, "alpha": 5.7, "kappa": 1e6},
        ar_hypparams={
            "latent_dim": min(10, 2 * poses.shape[2] - 4),
            "nlags": LAGS,
            "S_0_scale": 0.01,
            "K_0_scale": 10.0,
        },
        obs_hypparams={"sigmasq_0": 0.1, "sigmasq_C": 0.1, "nu_sigma": 1e5, "nu_s": 5},
        cen_hypparams={"sigmasq_loc": 0.5},
    )


def speed() -> None:
    table = ten_keypoints()
    data, model = started(table.to_numpy().reshape(2, -1, 10, 2), 0, 9)
    sweep = milliseconds(lambda: jax.block_until_ready(keypoint_slds.resample_model(data, **model)), repeats=3) / 1000
    seconds = min(study(len(table)) for _ in range(2))
    print(f"a sweep of jax-moseq: {sweep:.2f} s ({SWEEPS * sweep / seconds:.0f}x for {SWEEPS})")


def score(name: str) -> float:
    """It is fitted once, to all recordings, on the keypoints that ours uses. Its syllables are named on the others."""
    paths = recordings(name)
    parts = pgm.fit(pgm.models.Movemes(restarts=1), [*map(series, paths)]).encoder.names
    tables = [pd.DataFrame(series(path)[0].select(parts, 2).reshape(-1, 2 * len(parts))) for path in paths]
    poses = np.stack(
        [table.interpolate(limit_direction="both").to_numpy().reshape(-1, len(parts), 2) for table in tables]
    )
    back = next(number for number, part in enumerate(parts) if part.startswith("tail"))
    data, model = started(poses + np.random.default_rng(0).uniform(-0.1, 0.1, poses.shape), parts.index("nose"), back)
    for sweep in range(AR_SWEEPS + FULL_SWEEPS):
        if sweep == AR_SWEEPS:
            model["hypparams"]["trans_hypparams"]["kappa"] = FULL_KAPPA
        model = keypoint_slds.resample_model(data, **model, ar_only=sweep < AR_SWEEPS)
    syllables = dict(zip(paths, np.pad(model["states"]["z"], ((0, 0), (LAGS, 0)), "edge"), strict=True))

    def guess(training: list[Path], path: Path) -> np.ndarray:
        return named_afterwards(training, [syllables[one] for one in training], syllables[path])

    return left_out(name, guess)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    if "score" not in sys.argv:
        speed()
    if "speed" not in sys.argv:
        for name, title in SETS.items():
            print(f"{title}: F1 {score(name):.2f} from its syllables, named afterwards", flush=True)
