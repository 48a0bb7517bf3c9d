"""Label a raw C3D trial from one labeled trial, and fill its gaps: label_markers.py LABELED.c3d RAW.c3d"""

import sys

import pgm_motion as pgm

training, raw = (pgm.read(path) for path in sys.argv[1:])
fitted = pgm.fit(pgm.models.Body(), training)
posterior = pgm.infer(fitted, raw)

labeled = pgm.posterior.labeled_recording(posterior, raw)
pgm.write(pgm.posterior.fill_gaps(labeled, seconds=1), "labeled.c3d")
print(pgm.posterior.doubtful_spans(posterior).head())
pgm.posterior.write_report(posterior, "report.html")
