"""Learn actions from a few clips of each, and say what others show: recognise_actions.py TRAINING_FOLDER CLIP..."""

import sys

import pgm_motion as pgm

fitted = pgm.fit(pgm.models.Actions(), sys.argv[1])  # a folder of clips for each action
posterior = pgm.infer(fitted, sys.argv[2:])
print(pgm.posterior.class_table(posterior))
pgm.posterior.write_report(posterior, "report.html")
