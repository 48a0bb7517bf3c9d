"""The whole default fit of 20,000 frames of ten keypoints, against 200 sweeps of keypoint-MoSeq's model.

The peer has keypoint-MoSeq's default settings, and
neither its initialisation nor its compilation is timed. Our time is the command's, from start to exit.
"""

import jax
import jax.numpy as jnp
from jax_moseq.models import keypoint_slds
from movemes import study, ten_keypoints
from timing import milliseconds

SWEEPS = 200

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    table = ten_keypoints()
    data = {"Y": jnp.array(table.to_numpy().reshape(2, -1, 10, 2)), "mask": jnp.ones((2, len(table) // 2))}
    model = keypoint_slds.init_model(
        data,
        anterior_idxs=jnp.array([0]),
        posterior_idxs=jnp.array([9]),
        noise_prior=1.0,
        trans_hypparams={"num_states": 100, "gamma": 1e3, "alpha": 5.7, "kappa": 1e6},
        ar_hypparams={"latent_dim": 10, "nlags": 3, "S_0_scale": 0.01, "K_0_scale": 10.0},
        obs_hypparams={"sigmasq_0": 0.1, "sigmasq_C": 0.1, "nu_sigma": 1e5, "nu_s": 5},
        cen_hypparams={"sigmasq_loc": 0.5},
    )
    sweep = milliseconds(lambda: jax.block_until_ready(keypoint_slds.resample_model(data, **model)), repeats=3) / 1000
    seconds = min(study(len(table)) for _ in range(2))
    print(f"fit movemes {seconds:.1f} s; a sweep of jax-moseq {sweep:.2f} s ({SWEEPS * sweep / seconds:.0f}x)")
