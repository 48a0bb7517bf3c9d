"""Find when a noisy position rises and when it falls."""

import numpy as np

import pgm_motion as pgm

rng = np.random.default_rng(0)
position = rng.normal(np.repeat([1, -1, 1, -1], 30), 0.3).cumsum()
fitted = pgm.fit(pgm.models.SwitchingLinear(regimes=2, dynamics="fixed"), position)
posterior = pgm.infer(fitted, position)
print("drifts:", fitted.system.drift.ravel().round(2))
print(pgm.posterior.regime_table(posterior)[27:33])
pgm.posterior.write_report(posterior, "report.html")
