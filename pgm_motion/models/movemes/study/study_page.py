"""What the report says of a study, and the files that go with it."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.data.netcdf import write_netcdf
from pgm_motion.models.movemes.study.study import PAIR, Study
from pgm_motion.models.movemes.study.study_plots import plot_differing, plot_measures, plot_study, plot_transitions
from pgm_motion.posterior.page import Page, Section, as_image
from pgm_motion.posterior.report import write_page

MOST_SAID = 8  # findings of one kind in a sentence
TABLES = [name for name in Study._fields if name != "posterior"]
CAPTIONS = {
    "differing": "Each moveme that differs. Where its mean motion is drawn, that runs from grey to black.",
    "usage": "Each animal's usage of each moveme. A bar is the group's mean, and a star marks one that differs.",
    "behaviours": "Each animal's behaviours; of many, those that differ most. A star marks a measure that differs.",
    "zones": "Each animal's use of the zones. A star marks a measure that differs.",
    "transitions": "Which moveme follows which. A wider arrow is more frequent.",
}
NOTE = (
    "The difference is the second group's mean less the first's, with its 95% interval from low to high. The effect "
    "size is that in deviations between animals. The p value is adjusted for all rows of its kind; the interval is not."
)


def paths_beside(path: Path) -> dict[str, Path]:
    """All that a study may write, by role."""
    endings = {name: f".{name}.csv" for name in TABLES[1:]} | {"posterior": ".nc", "page": ".html"}
    endings |= {f"{name} figure": f".{name}.svg" for name in CAPTIONS}
    return {"differences": path} | {role: path.with_name(path.stem + ending) for role, ending in endings.items()}


def roles_of(study: Study) -> list[str]:
    tables = [name for name in TABLES if len(getattr(study, name)) or name == "transitions"]
    return [*tables, "posterior", "page", *(f"{name} figure" for name in _shown(study))]


def write_study(study: Study, paths: Mapping[str, Path]) -> None:
    figures = _figures(study)
    for name in set(TABLES) & set(paths):
        write_delimited(getattr(study, name), paths[name])
    for name, figure in figures.items():
        figure.savefig(paths[f"{name} figure"], format="svg")
    write_netcdf(study.posterior, paths["posterior"])
    write_page(study_page(study, figures), study.posterior, paths["page"])


def _shown(study: Study) -> list[str]:
    is_shown = {
        "differing": study.differences["differs"].any(),
        "behaviours": len(study.behaviours),
        "zones": len(study.zones),
        "transitions": len(study.transitions),
    }
    return [name for name in CAPTIONS if is_shown.get(name, True)]


def _figures(study: Study) -> dict[str, Figure]:
    plots = {"differing": plot_differing, "usage": plot_study, "transitions": plot_transitions}
    return {name: plots[name](study) if name in plots else plot_measures(study, name) for name in _shown(study)}


def verdicts(study: Study) -> list[str]:
    """For each pair of groups, in words; and then what they rest on."""
    lines = []
    for first, second, _, p_value, differs in study.overall.itertuples(index=False):
        chance = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
        finding = "differ" if differs else "were not found to differ"
        lines.append(f"{first} and {second} {finding} in their movemes and transitions as a whole ({chance}).")
        movemes, moves, behaviours, zones = (
            table[table["differs"] & (table[PAIR] == [first, second]).all(axis=1)].sort_values("p_value")
            for table in (study.differences, study.transition_differences, study.behaviours, study.zones)
        )
        usage = movemes.assign(first_mean=100 * movemes["first_usage"], second_mean=100 * movemes["second_usage"])
        lines += _findings(usage.assign(what="moveme " + usage["moveme"], unit="% of the time"), first, second)
        if len(moves):
            lines.append(f"{len(moves)} transition(s) differ.")
        elif differs and movemes.empty:
            lines.append("No single moveme or transition stands out; many may differ a little.")
        lines += _findings(
            behaviours.assign(what=behaviours["measure"] + " of " + behaviours["behaviour"]), first, second
        )
        lines += _findings(zones.assign(what=zones["measure"] + " in " + zones["zone"]), first, second)
    return [*lines, _design(study)]


def _findings(rows: pd.DataFrame, first: str, second: str) -> list[str]:
    lines = []
    for word, own in (("Higher", rows[rows["difference"] > 0]), ("Lower", rows[rows["difference"] < 0])):
        phrases = [
            row["what"]
            + (f" from {row['bin']:g} s" if "bin" in row else "")
            + f" ({row['second_mean']:.3g} against {row['first_mean']:.3g} {row['unit']})".replace(" %", "%")
            for row in own.head(MOST_SAID).to_dict("records")
        ]
        rest = f"; and {len(own) - MOST_SAID} more" * (len(own) > MOST_SAID)
        lines += [f"{word} in {second} than in {first}: {'; '.join(phrases)}{rest}."] * bool(phrases)
    return lines


def study_page(study: Study, figures: dict[str, Figure] | None = None) -> Page:
    images = {name: as_image(figure, CAPTIONS[name]) for name, figure in (figures or _figures(study)).items()}

    def section(title: str, table: pd.DataFrame, picture: str) -> Section:
        pictures = (images[picture],) if picture in images else ()
        return Section(title, NOTE, table[table["differs"]].sort_values("p_value").drop(columns="differs"), pictures)

    shares = ["first_usage", "second_usage", "difference", "low", "high"]
    percent = study.differences.assign(**dict(100 * study.differences[shares]))
    percent = percent.rename(columns={name: f"{name} (%)" for name in shares})
    sections = [section("Movemes that differ, in their share of the time", percent, "differing")]
    for name in ("behaviours", "zones"):
        if name in images:
            sections.append(section(f"{name.title()} that differ", getattr(study, name), name))
    sections.append(section("Transitions that differ, in times a minute", study.transition_differences, "transitions"))
    if len(study.covariates):
        note = "The difference that a level makes against the covariate's first, or that one unit of an amount makes."
        sections.append(section("What the covariates change", study.covariates, "")._replace(note=note))
    return Page(
        title="Behaviour by group",
        verdict=verdicts(study),
        pictures=[images["usage"]],
        sections=sections,
        estimates=percent,
    )


def _design(study: Study) -> str:
    animals = study.usage.groupby("group")["animal"].nunique()
    sizes = ", ".join(f"{count} in {group}" for group, count in animals.items())
    words = [f"The animals are {sizes}."]
    if paired := int((study.usage.groupby("animal")["group"].nunique() > 1).sum()):
        words.append(f"{paired} are in more than one group, and the means allow for that.")
    if len(study.covariates):
        words.append(f"The means are adjusted for {', '.join(study.covariates['covariate'].unique())}.")
    return " ".join([*words, "No difference found is not proof of none."])
