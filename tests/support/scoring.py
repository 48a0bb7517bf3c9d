"""A body's verdicts, against the truth."""

import pgm_motion as pgm


def labels(fitted, recording, **options):
    return pgm.infer(fitted, recording, **options)["labels"]["label"].values


def recall(given, recording):
    truth = recording.table["label"].to_numpy()
    return (given == truth)[truth != ""].mean()
