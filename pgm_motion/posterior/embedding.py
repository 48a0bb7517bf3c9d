"""Figures and tables, in the form that the report's template takes."""

import base64
import io
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

MOST_ROWS = 25


def as_image(figure: Figure, caption: str) -> dict[str, str]:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90)
    plt.close(figure)
    return as_embedded(buffer, "png", caption)


def as_embedded(buffer: io.BytesIO, kind: str, caption: str) -> dict[str, str]:
    return {"kind": kind, "data": base64.b64encode(buffer.getvalue()).decode(), "caption": caption}


def as_table(table: pd.DataFrame) -> dict[str, Any]:
    def text(cell: object) -> str:
        if not isinstance(cell, float):
            return str(cell)
        return "" if np.isnan(cell) else f"{cell:.0f}" if abs(cell) >= 100 else f"{cell:.3g}"

    rows = [[text(cell) for cell in row] for row in table.head(MOST_ROWS * 8).itertuples(index=False)]
    return {"columns": [str(name).replace("_", " ") for name in table], "rows": rows}
