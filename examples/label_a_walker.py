"""Fit a body to labeled walks, then find and label another walker among clutter."""

import pgm_motion as pgm

walks = [pgm.models.walker(person=person) for person in range(4)]  # or pgm.read(path) for each of your files
fitted = pgm.fit(pgm.models.Body(phases=8, fan_in=2), walks)
fitted.save("walker.nc")

display = pgm.models.among_clutter(pgm.models.walker(60, person=7), visible=9)
posterior = pgm.infer(pgm.load("walker.nc"), display)

table = pgm.posterior.labeled_points(posterior, display)
print(table.query("label != ''").head())
print("right:", (table["label"] == table["input_label"]).mean().round(3))
pgm.posterior.plot_frame(posterior, 0).savefig("frame.png")
pgm.posterior.write_report(posterior, "report.html")
