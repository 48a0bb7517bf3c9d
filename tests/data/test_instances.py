"""Animals keep their identity and their order, whichever way a tracker saved them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgm_motion as pgm
from pgm_motion.data.instances import linked

sleap_io = pytest.importorskip("sleap_io")
FRAMES = 12


def rows_of(name):
    """Two animals, far apart, listed in turns. `name` gives the track of an animal in a frame, or None for unseen."""
    rows = [(frame, 100.0 * animal + frame, 0.0, name(animal, frame)) for frame in range(FRAMES) for animal in (0, 1)]
    return pd.DataFrame(rows, columns=["frame", "x", "y", "individual"]).dropna()


def homes(recording):
    """For each individual in order, the animals that it has points of."""
    return [
        set(np.unique(own.values[np.isfinite(own.values[..., 0]), 0] // 100))
        for own in pgm.read_series(recording, fps=10)
    ]


@given(st.lists(st.sampled_from(["stay", "break", "hide", "untracked"]), min_size=2 * FRAMES, max_size=2 * FRAMES))
def test_fragments_and_untracked_instances_join_their_own_animal(mishaps):
    def name(animal, frame):
        own = ["stay", *mishaps[animal::2]][: frame + 1]
        if own[-1] == "untracked":
            return f"untracked_{(animal + frame) % 2}"
        return None if own[-1] == "hide" else f"track_{animal + 2 * own.count('break')}"

    table = linked(pgm.read(rows_of(name))).table
    assert (table["individual"] == np.where(table["x"] < 100, "track_0", "track_1")).all()


def test_a_newcomer_is_not_joined_to_one_who_left_and_named_tracks_stay():
    def name(animal, frame):
        return {0: "track_0" if frame < 3 else "track_2" if frame > 7 else None, 1: "track_1" if frame > 4 else None}[
            animal
        ]

    table = linked(pgm.read(rows_of(name))).table
    assert (table["individual"] == np.where(table["x"] < 100, "track_0", "track_1")).all()
    in_turn = rows_of(lambda animal, frame: ["male", "female"][animal] if frame // 6 == animal else None)
    assert list(linked(pgm.read(in_turn)).table["individual"]) == list(in_turn["individual"])


def labels_of(table):
    skeleton, video = sleap_io.Skeleton(["nose", "tail"], name="mouse"), sleap_io.Video("v.mp4", open_backend=False)
    video.backend_metadata["shape"] = FRAMES, 10, 10, 1
    tracks = {name: sleap_io.Track(name) for name in sorted(set(table["individual"]) - {""}, reverse=True)}

    def instance(row):
        points = np.array([[row.x, 1, 0.9], [row.x, 5, 0.9]])
        return sleap_io.PredictedInstance.from_numpy(points, skeleton, score=1, track=tracks.get(row.individual))

    frames = [
        sleap_io.LabeledFrame(video, frame, [instance(row) for row in rows[:: (-1) ** frame].itertuples()])
        for frame, rows in table.groupby("frame")
    ]
    return sleap_io.Labels(frames, [video], [skeleton], list(tracks.values()))


SAVE = {"a.slp": sleap_io.save_slp, "a.csv": sleap_io.save_csv, "a.h5": sleap_io.save_analysis_h5}
SAVE["a.nwb"] = sleap_io.save_nwb


@pytest.mark.parametrize(
    ("name", "is_tracked"), [*((name, True) for name in SAVE), ("a.slp", False), ("a.csv", False), ("a.h5", False)]
)
def test_every_export_of_sleap_gives_two_animals(name, is_tracked, tmp_path):
    table = rows_of(lambda animal, frame: f"track_{9 - animal - frame // 4 * 2}" if is_tracked else "")
    SAVE[name](labels_of(table), str(tmp_path / name))
    recording = pgm.read(tmp_path / name)
    assert sorted(homes(recording), key=min) == [{0}, {1}] and len(recording.table) == 4 * FRAMES


@pytest.mark.parametrize("name", ["a.slp", "a.h5", "wide.csv"])
def test_the_first_individual_is_the_files_even_if_it_is_seen_later(name, tmp_path):
    table = rows_of(lambda animal, frame: ["resident", "intruder"][animal] if animal or frame else None)
    if name in SAVE:
        SAVE[name](labels_of(table), str(tmp_path / name))
    else:
        x = table.pivot(index="frame", columns="individual", values="x")
        columns = {f"{who}:{part}_{axis}": x[who] for who in ("resident", "intruder") for part in "pq" for axis in "xy"}
        pd.DataFrame(columns).to_csv(tmp_path / name)
    assert [own.individual for own in pgm.read_series(tmp_path / name, fps=10)] == ["resident", "intruder"]


@pytest.mark.feature
def test_nwb_in_seconds_and_three_dimensions(tmp_path):
    pynwb, ndx_pose = pytest.importorskip("pynwb"), pytest.importorskip("ndx_pose")
    file = pynwb.NWBFile("a session", "id", pd.Timestamp("2020-01-01", tz="UTC").to_pydatetime())
    path = tmp_path / "a.nwb"
    with pynwb.NWBHDF5IO(path, "w") as io:
        io.write(file)
    with pytest.raises(pgm.InputError, match="no pose estimates"):
        pgm.read(path)
    places = np.random.default_rng(0).normal(size=(2, 30, 3))
    timing = {"starting_time": 2.0, "rate": 25.0, "reference_frame": "the cage", "confidence": np.ones(30)}
    series = [
        ndx_pose.PoseEstimationSeries(name=part, data=own, **timing) for part, own in zip("pq", places, strict=True)
    ]
    with pynwb.NWBHDF5IO(path, "a") as io:
        file = io.read()
        file.create_processing_module("behavior", "poses").add(ndx_pose.PoseEstimation(pose_estimation_series=series))
        io.write(file)
    recording = pgm.read(path)
    assert recording.span == (50, 79) and recording.rate() == pytest.approx(25)
    np.testing.assert_allclose(recording.poses(["p", "q"], list("xyz")), places.swapaxes(0, 1))
