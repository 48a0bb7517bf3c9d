"""Times and units are read, and hold from one format to another."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from support.figures import as_recording, as_table, figure

import pgm_motion as pgm
from pgm_motion.data.clock import clock_of

pytestmark = pytest.mark.feature


def poses(times):
    columns = [f"{part}_{axis}" for part in "ab" for axis in "xyz"]
    return pd.DataFrame(np.arange(1, 1 + 6.0 * len(times)).reshape(-1, 6), columns=columns).assign(time=times)


@given(
    st.sampled_from([25, 29.97, 60, 100, 120, 400]),
    st.sampled_from([3, 4, 6]),
    st.lists(st.tuples(st.integers(1, 500), st.integers(1, 40)), max_size=4),
)
def test_rounded_times_with_gaps_give_back_their_frames(rate, places, gaps):
    frames = np.arange(600)
    for start, length in gaps:
        frames = frames[(frames < start) | (frames >= start + length)]
    clock = clock_of((3 + frames / rate).round(places), np.arange(len(frames)))
    assert clock.ticks.tolist() == frames.tolist()
    assert clock.rate == pytest.approx(rate, rel=1e-3)


@pytest.mark.parametrize(
    ("rate", "places", "dropped"),
    [(100, 2, [50]), (100, 2, [7, 9, 150, 151, 290]), (90, 2, []), (120, 2, []), (30, 1, [])],
)
def test_a_dropped_frame_is_told_from_coarse_rounding(rate, places, dropped):
    frames = np.delete(np.arange(301), dropped)
    assert clock_of((frames / rate).round(places), np.arange(len(frames))).ticks.tolist() == frames.tolist()


def test_jitter_is_no_gap():
    times = (np.arange(500) + np.random.default_rng(0).uniform(-0.2, 0.2, 500)) / 30
    assert clock_of(times, np.arange(500)).ticks.tolist() == list(range(500))


@pytest.mark.parametrize("suffix", ["c3d", "trc", "csv"])
@pytest.mark.parametrize("numbered", [False, True])
def test_a_gap_and_the_start_hold_in_every_format(suffix, numbered, tmp_path):
    times = 2 + np.r_[0:20, 50:70] / 50
    table = poses(times).assign(frame=np.arange(40)) if numbered else poses(times)
    pgm.write(table, tmp_path / f"a.{suffix}", units="m")
    again = pgm.read(tmp_path / f"a.{suffix}")
    assert again.rate() == 50 and again.times() == pytest.approx(times)
    assert np.isnan(pgm.read_series(again)[0].values[:, 0, 0]).tolist() == [False] * 20 + [True] * 30 + [False] * 20


def test_channels_keep_their_gap_and_segments_their_frame_numbers():
    times = np.r_[0:200, 300:500] / 30
    table = pd.DataFrame({"Time (s)": times, "a": np.sin(5 * times), "b": np.cos(times)})
    (series,) = pgm.read_series(table)
    assert (series.names, series.fps, len(series.values)) == (["a", "b"], 30, 500)
    fitted = pgm.fit(pgm.models.Movemes(restarts=1), series)
    by_time = pgm.posterior.segment_table(pgm.infer(fitted, table))
    by_number = pgm.posterior.segment_table(pgm.infer(fitted, table.assign(frame=np.arange(400))))
    assert by_number["frame"].tolist() == list(range(400))
    assert by_number["moveme"].tolist() == by_time["moveme"].drop(range(200, 300)).tolist()


@pytest.mark.parametrize("times", [np.arange(50) / 50, np.r_[0:10, 30:70] / 100, np.cumsum([0.01, 0.013] * 25)])
def test_a_trc_is_timed_by_its_time_column(times, tmp_path):
    rows = "".join(f"{number}\t{time:.6f}\t1\t2\t3\n" for number, time in enumerate(times, 1))
    (tmp_path / "a.trc").write_text(f"DataRate\tNumFrames\tUnits\n100\t50\tmm\nFrame#\tTime\tA\n\n{rows}")
    pgm.write(tmp_path / "a.trc", tmp_path / "b.trc")
    for name in ("a.trc", "b.trc"):
        assert pgm.read(tmp_path / name).times() == pytest.approx(times)


@pytest.mark.parametrize("start", [0.004, -1.5, 1.7e9])
@pytest.mark.filterwarnings("ignore:C3D cannot start")
def test_a_start_that_no_frame_number_can_say(start, tmp_path):
    pgm.write(poses(start + np.arange(20) / 100), tmp_path / "a.c3d", units="m")
    assert pgm.read(tmp_path / "a.c3d").start_time() == start


def test_a_rate_that_contradicts_the_file_is_refused(tmp_path):
    pgm.write(poses(np.arange(20) / 59.94), tmp_path / "a.c3d", units="m")
    for source in (tmp_path / "a.c3d", poses(np.arange(20) / 59.94), pgm.read(tmp_path / "a.c3d")):
        assert pgm.read(source, fps=60).rate() == 59.94
        with pytest.raises(pgm.InputError, match=r"59\.94 frames a second.*not 30"):
            pgm.read(source, fps=30)


def test_the_time_coordinate_of_movement():
    position = np.ones((100, 2, 1)) * np.arange(100)[:, None, None] * [[2], [3]]
    coords = {"time": np.arange(100), "space": ["y", "x"], "keypoints": ["a"]}
    frames = xr.Dataset({"position": (list(coords), position)}, coords, {"time_unit": "frames"})
    seconds = frames.assign_coords(time=np.arange(100) / 50).assign_attrs(time_unit="seconds", fps=50.0)
    kept = np.r_[40:50, 70:80]
    for dataset in (frames, seconds):
        moving = dataset.assign(velocity=dataset["position"].differentiate("time"))
        recording = pgm.read(moving.isel(time=kept), fps=50)
        assert recording.frames.tolist() == kept.tolist() and recording.times() == pytest.approx(kept / 50)
        np.testing.assert_allclose(recording.table[["vx", "vy"]], [[150, 100]] * 20)
    assert pgm.read(seconds.isel(time=slice(None, None, 2))).rate() == 25


@pytest.mark.parametrize("column", ["frame", "time"])
def test_a_stray_frame_number_or_time_costs_no_memory(column, tmp_path):
    table = poses(np.arange(50) / 100).assign(frame=np.arange(50))
    table.loc[49, column] = 11_000_000 if column == "frame" else 110_000
    table = table.drop(columns="time") if column == "frame" else table
    tracemalloc.start()
    for work in (pgm.read_series, pgm.posterior.fill_gaps, lambda one: pgm.write(one, tmp_path / "a.c3d", units="m")):
        with pytest.raises(pgm.InputError, match="missing after frame 48"):
            work(pgm.read(table, fps=100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


@pytest.mark.parametrize("suffix", ["c3d", "trc"])
@pytest.mark.parametrize(("units", "millimetres"), [("m", 1000), ("cm", 10), ("in", 25.4)])
def test_a_unit_that_the_input_lacks_is_asked_for(units, millimetres, suffix, command):
    long_walk = figure(30) + np.arange(30)[:, None, None] * [1000, 0, 0]
    as_table(long_walk / millimetres).to_csv("a.csv", index=False)
    code, _, error = command(f"convert a.csv --fps 100 -o a.{suffix}")
    assert code == 1 and "--units" in error
    assert command(f"convert a.csv --fps 100 -o a.{suffix} --units {units}")[0] == 0
    assert pgm.read(f"a.{suffix}").units == units
    assert f"in {units}, not mm" in command(f"convert a.{suffix} -o b.trc --units mm")[2]


def test_a_body_that_can_only_be_in_millimetres_is_written_so_and_says_it(tmp_path):
    with pytest.warns(UserWarning, match="can only be in mm"):
        pgm.write(as_recording(figure(5)), tmp_path / "a.trc")
    assert pgm.read(tmp_path / "a.trc").units == "mm"


def test_a_gap_under_other_headings_and_in_an_index(tmp_path):
    frames = np.array([0, 1, 2, 10, 11])
    flat = pd.DataFrame(np.ones((5, 2)), columns=["a_x", "a_y"])
    levels = pd.MultiIndex.from_product([["net"], ["a"], ["x", "y"]], names=["scorer", "bodyparts", "coords"])
    stacked = flat.set_axis(levels, axis=1)
    stacked.set_axis(frames).to_csv(tmp_path / "a.csv")
    for source in (
        flat.assign(**{"Time (ms)": 40 * frames}),
        flat.assign(**{"Frame#": frames}),
        stacked.set_axis(frames.astype(np.uint32)),
        stacked.set_axis(pd.to_timedelta(frames / 25, "s")),
        stacked.assign(time=frames / 25),
        tmp_path / "a.csv",
    ):
        assert pgm.read(source, fps=25).times() == pytest.approx(frames / 25)


def test_a_trc_of_every_second_frame_has_no_gaps(tmp_path):
    rows = "".join(f"{1 + 2 * row}\t{row / 50}\t1\t2\t3\n" for row in range(9))
    (tmp_path / "a.trc").write_text(f"DataRate\tNumFrames\n50\t9\nFrame#\tTime\tA\n{rows}")
    assert (pgm.read(tmp_path / "a.trc").rate(), pgm.read(tmp_path / "a.trc").span) == (50, (1, 9))


def test_units_may_be_a_name_a_ratio_or_both(command, fitted, display):
    fitted.save("body.nc")
    (display.table[["frame", "x", "y", "vx", "vy"]] * [1, 7, 7, 7, 7]).to_csv("a.csv", index=False)
    assert command("label body.nc a.csv -o b.csv --posterior p.nc --single-frames --unit mm --units 7.1")[0] == 0
    assert '"unit":7.1' in pgm.load("p.nc").attrs["scene"]
