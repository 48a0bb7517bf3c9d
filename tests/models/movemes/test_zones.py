"""Zones and objects: their geometry, real units, and teaching from them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path

import pgm_motion as pgm
from pgm_motion.models import Movemes
from pgm_motion.models.movemes.arena import Arena

CORNERS = {"tl": 0j, "tr": 400, "br": 400 + 400j, "bl": 400j}
ARENA = """[arena]
ruler = ["TL", "tr"]
length = 40
unit = "cm"

[arena.zones]
right = { points = [[200, 0], "tr", "br", [200, 400]] }
rim = { points = ["tl", "tr", "br", "bl"], size = 0.4, outside = true }
toy = { points = [[200, 350]], margin = 2, keypoint = "nose" }
"""


def circling(laps=4, noise=0.3, turn=0.0):
    """Round a circle of 15 cm, once in 20 s, from its left end."""
    angle = np.exp(1j * (np.pi + turn + np.arange(600 * laps) * 2 * np.pi / 600))
    parts = {
        name: 200 + 200j + angle * (150 + 1j * along) for name, along in (("nose", 10), ("back", 0), ("tail", -10))
    }
    rng, columns = np.random.default_rng(0), {}
    for name, place in (parts | CORNERS).items():
        place = place + rng.normal(0, noise, (len(angle), 2)) @ [1, 1j]
        columns |= {f"{name}_x": place.real, f"{name}_y": place.imag}
    return pd.DataFrame(columns).assign(time=np.arange(len(angle)) / 30)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    path = tmp_path_factory.mktemp("arena") / "arena.toml"
    path.write_text(ARENA)
    return pgm.fit(Movemes(arena=path, restarts=1, movemes=2), circling())


@given(st.integers(0, 1000))
def test_inside_and_distance_match_a_dense_outline(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0.3, 1, 6) * np.exp(1j * (np.arange(6) + rng.random(6)))
    outline = np.linspace(corners, np.roll(corners, 1), 2000).ravel()
    path = rng.uniform(-1, 1, (20, 2))
    floor = Arena(zones={"z": {"points": list(zip(corners.real, corners.imag, strict=True))}}).laid_out(complex)
    sign = 1 - 2 * Path(np.column_stack([corners.real, corners.imag])).contains_points(path)
    assert floor.distance(0, path @ [1, 1j]) == pytest.approx(
        sign * np.abs(path @ [1, 1j] - outline[:, None]).min(0), abs=1e-3
    )


def test_time_entries_and_distance_are_in_real_units_at_any_zoom(fitted, command):
    fitted.save("model.nc")
    circling().to_csv("mouse.csv", index=False)
    assert command("segment model.nc mouse.csv -o frames.csv --zones zones.csv")[0] == 0
    table = pd.read_csv("zones.csv", index_col="zone")
    assert table.loc["arena", "distance"] == pytest.approx(4 * 2 * np.pi * 15, rel=0.01) and set(table["unit"]) == {
        "cm"
    }
    assert table.loc["right", "seconds":"distance"].tolist() == pytest.approx([40, 4, 5, 4 * np.pi * 15], rel=0.02)
    assert table.loc["toy", ["seconds", "entries"]].tolist() == pytest.approx(
        [4 * 20 * 4 / (2 * np.pi * 15), 4], rel=0.06
    )
    closer = circling().apply(lambda column: column if column.name == "time" else 3 * column)
    again = pgm.posterior.zone_table(pgm.infer(fitted, closer, draws=0)).set_index("zone")
    assert again.loc["rim", ["seconds", "distance"]].tolist() == pytest.approx(
        [80, table.loc["arena", "distance"]], rel=0.01
    )


def test_a_behaviour_is_taught_from_a_zone(fitted):
    starts = np.arange(150, 2100, 300)
    labels = pd.DataFrame({"file": "the data frame", "start": starts, "stop": starts + 300})
    taught = fitted.teach([circling()], labels.assign(label=np.resize(["away", "none"], len(starts))))
    new = circling(turn=1.0)
    said = pgm.posterior.segment_table(pgm.infer(taught, new, draws=0))["behaviour"]
    assert ((said == "away") == (new["back_x"] > 200)).mean() > 0.93
    with pytest.raises(pgm.InputError, match="taught with the zones right, rim, toy"):
        taught.within(Arena())


def test_a_bad_arena_is_named(fitted):
    with pytest.raises(pgm.InputError, match="never shows the landmark 'br'"):
        pgm.infer(fitted, circling().assign(br_x=np.nan, br_y=np.nan))
    with pytest.raises(pgm.InputError, match="needs a margin"):
        Movemes(arena={"zones": {"toy": {"points": ["tl"]}}})
    with pytest.raises(pgm.InputError, match="'paw' is no part"):
        pgm.infer(fitted.within({"zones": {"toy": {"points": ["tl"], "margin": 1, "keypoint": "paw"}}}), circling())
