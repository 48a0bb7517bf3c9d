"""What a report says of a posterior, and what it says of one whose model it does not know."""

import base64
import io
from dataclasses import dataclass, field
from itertools import islice, product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.posterior.groups import group

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS = 25  # of one site, or of one list of things to check
MOST_VALUES = 4  # of a discrete site


class Image(NamedTuple):
    kind: str
    data: str  # in base 64
    caption: str


class Section(NamedTuple):
    """Something to check. An empty table is reported as none."""

    title: str
    note: str
    table: pd.DataFrame
    pictures: tuple[Image, ...] = ()


@dataclass(frozen=True)
class Page:
    """All text is escaped, except `widget`, which is HTML of the model's own making.

    Attributes:
        verdict: What was found, in sentences.
        warnings: Sentences that say why not to trust it.
        estimates: The main table.
        model: A picture of the model itself.
        leads_with_sampling: Whether the verdict says how the chains mixed, or leaves that to the diagnostics.
    """

    title: str
    verdict: list[str]
    estimates: pd.DataFrame | None
    warnings: list[str] = field(default_factory=list)
    pictures: list[Image] = field(default_factory=list)
    widget: str = ""
    sections: list[Section] = field(default_factory=list)
    model: Image | None = None
    leads_with_sampling: bool = True


def as_image(figure: "Figure", caption: str) -> Image:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90)
    return as_embedded(buffer, "png", caption)


def as_embedded(buffer: io.BytesIO, kind: str, caption: str) -> Image:
    return Image(kind, base64.b64encode(buffer.getvalue()).decode(), caption)


def general_page(posterior: xr.DataTree) -> Page:
    source = f" in {posterior.attrs['source']}" if "source" in posterior.attrs else ""
    sites = group(posterior, "posterior").data_vars
    cut = [str(name) for name, site in sites.items() if np.prod(site.shape[2:]) > MOST_ROWS]
    omitted = [f"The table has only the first {MOST_ROWS} elements of {', '.join(cut)}."] if cut else []
    return Page(
        title=f"Posterior of {posterior.attrs.get('kind', 'a Pyro model')}{source}",
        verdict=[f"The posterior has {len(sites)} sites.", *omitted],
        estimates=estimates(posterior, MOST_ROWS),
    )


def estimates(posterior: xr.DataTree, most: int | None = None) -> pd.DataFrame:
    """A row for each of the first `most` elements of each site: its likeliest value or mean, and its spread."""
    rows = []
    for name, site in group(posterior, "posterior").data_vars.items():
        values = site.to_numpy().reshape(site.sizes["chain"] * site.sizes["draw"], -1)
        is_discrete = site.attrs.get("unordered") or np.isin(values, (0, 1)).all()
        places = product(*(_labels_along(site[dim]) for dim in site.dims[2:]))
        for place, draws in islice(zip(places, values.T, strict=True), most):
            element = f"{name}[{', '.join(place)}]" if place else name
            rows.append((element, *(_shares if is_discrete else _interval)(draws)))
    return pd.DataFrame(rows, columns=["site", "estimate", "posterior"])


def _labels_along(axis: xr.DataArray) -> list[str]:
    """Its names, or else its places from zero."""
    return [str(label) for label in (axis.values if axis.dtype.kind in "OU" else range(axis.size))]


def _shares(draws: np.ndarray) -> tuple[float, str]:
    shares = pd.Series(draws).value_counts(normalize=True).head(MOST_VALUES)
    return float(shares.index[0]), ", ".join(f"{value:g}: {share:.0%}" for value, share in shares.items())


def _interval(draws: np.ndarray) -> tuple[float, str]:
    low, high = np.quantile(draws.astype(float), [0.05, 0.95])
    return float(draws.mean()), f"90% within {low:.3g} to {high:.3g}"
