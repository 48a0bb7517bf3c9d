"""The file of answers about a segmented recording."""

from pathlib import Path

import pandas as pd

from pgm_motion.data.notes import read_sheet, remembered, require

# An answer names a `moveme` of a `model`, or labels frames of an `individual`, by default the first.
COLUMNS = ["moveme", "start", "stop", "label", "individual", "model", "answer"]
TEXTS = ["moveme", "individual", "model"]


@remembered
def read_bout_answers(path: Path) -> pd.DataFrame:
    if not path.is_file():
        return pd.DataFrame(columns=COLUMNS)
    table, name = read_sheet(path, {column: column for column in COLUMNS}, ("start", "stop", "answer"))
    require(table, name, ["label"])
    table = table.assign(**{column: table.get(column, "") for column in TEXTS}).reindex(columns=COLUMNS)
    table["moveme"] = table["moveme"].str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)  # as pandas saves a number
    require(table[table["moveme"] == ""], name, ["start", "stop"])
    return table
