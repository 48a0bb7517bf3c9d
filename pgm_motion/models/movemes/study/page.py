"""What the report says of a study."""

import numpy as np
from matplotlib.figure import Figure

from pgm_motion.models.movemes.study.comparing import Study
from pgm_motion.posterior.page import Page, Section, as_image

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's, for any eyes


def verdict(study: Study) -> str:
    table = study.differences
    differing = table["moveme"][table["differs"]].unique()
    listed = f": {', '.join(differing)}" * bool(len(differing))
    return f"{len(differing)} of {table['moveme'].nunique()} movemes differ between the groups{listed}."


def study_page(study: Study) -> Page:
    animals = study.usage.groupby("group")["animal"].nunique()
    sizes = ", ".join(f"{count} in {group}" for group, count in animals.items())
    table = study.differences
    note = "The second group's usage less the first's, with 95% intervals that allow for the number of movemes."
    return Page(
        title="Movemes by group",
        verdict=[verdict(study), f"The animals are {sizes}. No difference found is not proof of none."],
        pictures=[as_image(plot_study(study), "Each animal's usage. A star marks a moveme that differs.")],
        sections=[Section("Movemes that differ", note, table[table["differs"]].drop(columns="differs"))],
        estimates=table,
    )


def plot_study(study: Study) -> Figure:
    """Draw each animal's usage of each moveme, by group."""
    shares = study.usage.pivot_table("usage", ["group", "animal"], "moveme", sort=False)
    shares = 100 * shares[shares.mean().sort_values(ascending=False).index]
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    ax = figure.subplots()
    groups = shares.groupby("group")
    for number, (group, own) in enumerate(groups):
        places = np.arange(own.shape[1]) + 0.6 * ((number + 0.5) / len(groups) - 0.5)
        colour = COLOURS[number % len(COLOURS)]
        ax.scatter(np.tile(places, len(own)), own.to_numpy(), s=9, color=colour, alpha=0.6, label=str(group))
        ax.scatter(places, own.mean(), marker="_", s=90, color=colour)
    differing = set(study.differences["moveme"][study.differences["differs"]])
    names = [name + " *" * (name in differing) for name in shares.columns]
    ax.set_xticks(range(len(names)), names, rotation=90, parse_math=False)
    ax.set(xlabel="moveme", ylabel="% of the time")
    for text in ax.legend().get_texts():
        text.set_parse_math(False)
    return figure
