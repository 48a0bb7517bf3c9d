"""keypoint-MoSeq's model with its default settings: its speed beside our whole fit.

Neither its initialisation nor its compilation is timed. Our time is the command's, from start to exit.
"""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax_moseq.models import keypoint_slds
from movemes import study, ten_keypoints
from timing import milliseconds

SWEEPS = 200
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
    seconds, gigabytes = min(study(len(table)) for _ in range(2))
    print(f"fit movemes on {len(table):,} frames: {seconds:.1f} s, {gigabytes:.2f} GB")
    print(f"a sweep of jax-moseq: {sweep:.2f} s ({SWEEPS * sweep / seconds:.0f}x for {SWEEPS})")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    speed()
