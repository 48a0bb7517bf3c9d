"""Which of a static trial's points become a model's markers."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation
from support.figures import NAMES, OFFSETS, as_recording, as_table, figure

import pgm_motion as pgm
from pgm_motion.models import Body
from pgm_motion.models.body.learning.hidden import hidden_markers
from pgm_motion.models.body.markers.set_files import read_marker_set
from pgm_motion.models.body.markers.sets import MarkerSet, conventions, recognised, twins_of

PLACES = dict(zip(NAMES, OFFSETS.reshape(-1, 3), strict=True))


def words(name, unit=1):
    return " ".join(str(value / unit) for value in PLACES[name])


def opensim(tag):
    markers = (f'<Marker name="{n}">{tag.format(n[:2])}<location>{words(n, 1000)}</location></Marker>' for n in NAMES)
    return f"<OpenSimDocument><MarkerSet><objects>{''.join(markers)}</objects></MarkerSet></OpenSimDocument>"


def vicon(markers, targets="", parameters=""):
    return (
        f"<KinematicModel><Parameters>{parameters}</Parameters><MarkerSet><Markers>{markers}</Markers></MarkerSet>"
        f"<TargetSet><Targets>{targets}</Targets></TargetSet></KinematicModel>"
    )


TARGET = '<TargetLocalPointToWorldPoint MARKER="{0}" SEGMENT="{1}" POSITION="\'{0}_0\' -{0}_1 {0}_2"/>'
FILES = {
    "old.osim": opensim("<body> {} </body>"),
    "new.xml": opensim("<socket_parent_frame>/bodyset/{}</socket_parent_frame>"),
    "old.vsk": vicon("".join(f'<Marker NAME="{n.upper()}" SEGMENT="{n[:2]}" POSITION="{words(n)}"/>' for n in NAMES)),
    "new.vst": vicon(
        "".join(f'<Marker NAME="{n}" STATUS="required"/>' for n in NAMES),
        "".join(TARGET.format(n, n[:2]) for n in NAMES),
        "".join(f'<Parameter NAME="{n}_{a}" VALUE="{PLACES[n][a] * (-1) ** a}"/>' for n in NAMES for a in range(3)),
    ),
    "ours.toml": "[marker_set.segments]\n"
    + "".join(f"s{s} = {NAMES[4 * s : 4 * s + 4]}\n" for s in range(5))
    + "[marker_set.places]\n"
    + "".join(f"{n} = {PLACES[n].tolist()}\n" for n in NAMES),
}


@pytest.mark.parametrize("file", FILES)
def test_a_set_keeps_its_own_markers_and_places_one_that_training_lacks(file, command, tmp_path):
    (tmp_path / file).write_text(FILES[file])
    points = figure(12, swing=0)
    static = as_table(np.hstack([points, points[:, :1] + 90]), [*NAMES, "sticker"])
    static[static["label"] != "s2m1"].to_csv(tmp_path / "static.csv", index=False)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        fitted = pgm.fit(Body(marker_set=tmp_path / file), tmp_path / "static.csv")
    assert "sticker" in str(said[0].message) and "s2m1" in str(said[1].message).lower()
    assert sorted(map(str.lower, fitted.parts)) == NAMES
    assert command(f"fit body static.csv --marker-set {tmp_path / file} -o model.nc")[0] == 0
    loaded = pgm.load(tmp_path / "model.nc")
    assert loaded.markers == fitted.markers and not loaded.markers.places and loaded.declaration.marker_set == file
    trial = as_recording(figure(100, seed=2))
    assert [name.lower() for name in pgm.infer(loaded, trial, draws=0)["labels"]["label"].values] == list(trial.labels)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("a.vsk", "<KinematicModel/>", "a.vsk .* lists no markers"),
        ("a.xml", "markers", "a.xml is not a marker set"),
        ("a.toml", '[marker_set]\nmarkers = ["a", "A"]', "a.toml: the marker 'A' stands twice"),
        ("a.toml", '[marker_set]\nmarkers = ["LKNE"]\noptional = ["LKN"]', "'LKN' is in neither .*LKNE"),
        ("a.toml", '[marker_set]\nmarkers = ["a", "b", "c"]', "has a, b, c, .* labels are s0m0"),
    ],
)
def test_a_bad_set_is_refused_with_its_cause(file, text, message, tmp_path):
    (tmp_path / file).write_text(text)
    with pytest.raises(pgm.InputError, match=message):
        pgm.fit(Body(marker_set=tmp_path / file), as_table(figure(2)))


def test_a_mistyped_convention_is_refused_and_ours_are_recognised():
    with pytest.raises(pgm.InputError, match="plug-in-gait"):
        read_marker_set("plugin-gait")
    assert set(conventions()) == {"plug-in-gait", "cgm2", "oxford-foot"}
    known = recognised(["lasi", "rasi", "lkne", "rkne", "lank", "rank", "lhee", "LMED", "LHJC"])
    assert known.segment_of["lkne"] == "left_thigh" and "LMED" in known.optional and known.is_computed("LHJC")
    assert not recognised(NAMES).names
    assert twins_of(["L.Heel", "R.Heel", "left_arm", "ArmR1", "right_arm", "ArmL1", "CLAV"]) == [1, 0, 4, 5, 2, 3, 6]


@pytest.mark.parametrize(
    ("file", "count", "marker", "segment"),
    [
        ("Sample_SM.vsk", 35, "LFHD", "Head"),
        ("pyCGM2-LowerLimb_CGM1_KADmed.vst", 24, "LHEE", "L_Foot"),
        ("MarkerSet.xml", 62, "FHD", "head"),
        ("gait2354_Scale_MarkerSet.xml", 39, "Sternum", "torso"),
    ],
)
def test_real_sets_are_read(data, file, count, marker, segment):
    found = read_marker_set(str(data / "marker_sets" / file))
    assert len(found.names) == len(found.places) == count and found.segment_of[marker] == segment


@pytest.mark.filterwarnings("ignore:placed by the marker set")
def test_the_knee_under_an_alignment_device_gets_its_own_name(data):
    fitted = pgm.fit(Body(), data / "sessions/mh_kad_static.c3d")
    trial = pgm.read(data / "sessions/mh_walk.csv.gz")
    labels = pgm.infer(fitted, trial, draws=0)["labels"]
    is_knee = np.isin(trial.labels, ["LKNE", "RKNE"])
    assert is_knee.any() and (labels["label"].values == trial.labels)[is_knee].all()


@pytest.mark.filterwarnings("ignore:left out")
@pytest.mark.parametrize("is_known", [True, False])
def test_a_filtered_static_trial_keeps_its_markers_and_no_computed_point(data, is_known):
    cases = pd.read_csv(data / "sessions/cases.csv", index_col="training")
    markers = cases["markers"]["children_030A_static.c3d"].split("|")
    table = pgm.read(data / "sessions/children_030A_static.c3d").table
    prefix = "" if is_known else "my"
    fitted = pgm.fit(Body(), table.assign(label=prefix + table["label"].astype(str)))
    assert fitted.parts == sorted(prefix + name for name in markers)


@pytest.mark.parametrize("arms", [["a", "b", "c"], ["a", "c", "b"]])
def test_a_devices_arms_meet_on_the_side_of_the_body(arms):
    turn = Rotation.random(random_state=0).as_matrix()
    seen = {name: (7 + 95 * axis)[None] for name, axis in zip("abc", turn, strict=True)}
    seen["hip"] = (7 - 400 * turn.sum(0))[None]
    device = MarkerSet(markers=[*seen, "knee"], under={"knee": arms})
    assert hidden_markers(device, seen)["knee"] == pytest.approx(np.full((1, 3), 7))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize("is_sorted", [True, False])
def test_points_in_a_segments_frame_are_computed_wherever_they_stand(is_sorted):
    points = figure(100, swing=0.002)
    origin = points[:, :2].mean(1)
    along = unit(points[:, 0] - points[:, 1])
    across = unit(np.cross(along, points[:, 2:4].mean(1) - origin))
    centres = np.stack([origin + 80 * side * along + 60 * across for side in (1, -1)], 1)
    table = as_table(np.hstack([points, centres]), [*NAMES, "a_centre", "b_centre"])
    order = sorted(set(table["label"])) if is_sorted else [*NAMES, "a_centre", "b_centre"]
    with pytest.warns(UserWarning, match="computed from other points: a_centre, b_centre$"):
        assert pgm.fit(Body(), table.sort_values("label", key=lambda names: names.map(order.index))).parts == NAMES


def test_a_point_appended_beyond_a_marker_goes_and_the_marker_stays():
    points = figure(100, swing=0.002)
    names = [*NAMES, "beyond"]
    table = as_table(np.hstack([points, 1.3 * points[:, [5]] - 0.3 * points[:, [4]]]), names)
    with pytest.warns(UserWarning, match="computed from other points: beyond$"):
        assert pgm.fit(Body(), table.sort_values("label", key=lambda labels: labels.map(names.index))).parts == NAMES


def test_a_stray_point_and_another_subject_are_reported_and_a_marker_seen_once_is_kept():
    points = figure(30, swing=0)
    points[:, 3] += 3000
    points[1:, 7] = np.nan
    cluster = as_table(points[:, :3] + 200, ["M1", "M2", "M3"]).assign(individual="Arm")
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        fitted = pgm.fit(Body(), pd.concat([as_table(points).assign(individual="Ann"), cluster]))
    assert fitted.parts == NAMES[:3] + NAMES[4:]
    assert [str(warning.message) for warning in said] == [
        "left out, as of another subject, Arm: M1, M2, M3",
        "left out, as far from every other marker: s0m3",
    ]


def test_markers_with_no_noise_are_not_taken_for_computed_ones():
    angles = np.sin(np.arange(100)[:, None] * np.arange(1, 16) / 81)
    turns = Rotation.from_rotvec(angles.reshape(-1, 3))
    points = turns.as_matrix().reshape(100, 5, 3, 3) @ OFFSETS.swapaxes(1, 2) + 400 * np.arange(5)[:, None, None]
    table = as_table(points.swapaxes(2, 3).reshape(100, 20, 3), NAMES[::-1])
    assert pgm.fit(Body(), table).parts == NAMES


@pytest.mark.filterwarnings("ignore:placed by the marker set")
def test_a_set_in_another_case_or_without_the_knee_is_followed(data, tmp_path):
    static = pgm.read(data / "sessions/mh_kad_static.c3d")
    (tmp_path / "set.toml").write_text(f"[marker_set]\nmarkers = {[name.lower() for name in [*static.parts, 'SACR']]}")
    assert pgm.fit(Body(marker_set=tmp_path / "set.toml"), static).parts == sorted(static.parts)
    assert set(pgm.fit(Body(leave_out=["LKNE"]), static).parts) == {*static.parts, "RKNE"}
