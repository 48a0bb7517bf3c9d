"""The file of answers about a segmented recording."""

from pathlib import Path

import pandas as pd

from pgm_motion.data.notes import read_sheet, remembered, require, with_columns

# An answer names a `moveme` of a `model`, or labels frames of an `individual`, by default the first.
# With neither a moveme nor frames, it gives a behaviour its key.
COLUMNS = ["moveme", "start", "stop", "label", "individual", "model", "answer"]
TEXTS = ["moveme", "individual", "model"]


@remembered
def read_bout_answers(path: Path) -> pd.DataFrame:
    if not path.is_file():
        return pd.DataFrame(columns=COLUMNS)
    table, name = read_sheet(path, {column: column for column in COLUMNS}, ("start", "stop", "answer"))
    require(table, name, ["label"])
    table = with_columns(table, COLUMNS, TEXTS)
    require(table.dropna(subset=["start", "stop"], how="all"), name, ["start", "stop"])
    return table
