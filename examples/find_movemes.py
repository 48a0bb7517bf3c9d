"""Find the atomic motions of a walk, with no labels."""

import pgm_motion as pgm

walks = [pgm.models.walker(person=person) for person in range(3)]  # or pgm.read_series(path, fps=30)
fitted = pgm.fit(pgm.models.Movemes(duration=0.25, movemes=4), walks)
posterior = pgm.infer(fitted, pgm.models.walker(person=7))
print(pgm.posterior.bouts(posterior).head())
pgm.posterior.write_report(posterior, "report.html")
