"""Which recording a name means, and which animal a row is about."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgm_motion.data.notes import animals_in
from pgm_motion.data.recording_names import SourceFinder
from pgm_motion.data.spelling import folded
from pgm_motion.errors import InputError

TRACKED = [
    "{}.csv",
    "{}.csv.gz",
    "{}DLC_resnet50_openfieldJan1shuffle1_50000.h5",
    "{}DLC_dlcrnetms5_pairsMay2shuffle1_200_el_filtered.csv",
    "{}DeepCut_resnet50_reachingAug30shuffle1_1030000.h5",
    "{}_superanimal_topviewmouse_hrnetw32.h5",
    "{}.mp4.predictions.slp",
    "{}.mp4.240101_120000.predictions.slp",
    "{}.analysis.h5",
    "labels.v001.003_{}.analysis.csv",
]


def meant(typed, *sources):
    return SourceFinder(sources, "sheet").sources_of([typed])[typed]


@given(
    st.lists(st.from_regex(r"m[a1-2._ ]{0,3}[1-2]", fullmatch=True), min_size=2, unique=True), st.sampled_from(TRACKED)
)
def test_each_video_finds_its_own_tracks_and_no_others(stems, pattern):
    sources = [f"tracks/{pattern.format(stem)}" for stem in stems]
    assert [meant(f"{stem}.MP4", *sources) for stem in stems] == sources
    with pytest.raises(InputError, match="none of the recordings"):
        meant(f"{stems[0]}.mp4", *sources[1:])


@pytest.mark.parametrize(
    "typed",
    ["day2/m.csv", r"DAY2\m", "videos/day2/m.avi", r"D:\Lab\day2\videos\m.mp4", "/other/machine/day2/m.csv"],
)
def test_a_folder_tells_namesakes_apart(typed):
    assert meant(typed, "study/day1/m.csv", "study/day2/m.csv") == "study/day2/m.csv"
    with pytest.raises(InputError, match=r"day1/m\.csv is in another folder"):
        meant(typed, "study/day1/m.csv")


def test_what_is_unclear_is_refused_with_what_would_work():
    with pytest.raises(InputError, match=r"could be a/m\.csv or b/m\.csv"):
        meant("m.mp4", "a/m.csv", "b/m.csv")
    with pytest.raises(InputError, match="none of the recordings"):
        meant("C:/control/m1.mp4", "treated/m1.csv", "control/m2.csv")
    with pytest.raises(InputError, match="both"):
        SourceFinder(["tracks/m.csv"], "sheet").sources_of(["C:/monday/m.mp4", "C:/tuesday/m.mp4"])


def test_accents_copies_and_dotted_stems():
    assert meant("Zo\u00eb.mp4", "Zoe\u0308.csv", "Zoe.csv") == "Zoe\u0308.csv"
    assert meant("m.mp4", "mDLC_resnet50.h5", "mDLC_resnet50.csv") == "mDLC_resnet50.csv"
    assert meant("cage.1", "cage.csv", "cage.1.csv") == "cage.1.csv"


def test_names_fold_across_case_and_spacing_and_no_further():
    assert folded("Mouse 1") == folded(" mouse1") == folded("MOUSE_1")
    assert len({folded(name) for name in ("1_12", "11_2", "Cre-", "Cre", "-/-", "+/-")}) == 6


@pytest.mark.parametrize("heading", ["animal", "Animal ID", "mouse_no", "Subject", "Rat #"])
def test_a_column_of_animals_is_used(heading):
    assert list(animals_in(pd.DataFrame({"file": ["f"], heading: ["a"]}), "sheet", "animal")) == ["a"]


def test_a_column_that_may_be_of_animals_is_not_passed_over():
    for headings in (["animl"], ["ID"], ["mouse", "subject"]):
        with pytest.raises(InputError, match=headings[0]):
            animals_in(pd.DataFrame(columns=headings), "sheet", "animal")
    with pytest.warns(UserWarning, match="Mouse line"):
        animals_in(pd.DataFrame(columns=["Mouse line", "duration"]), "sheet", "animal")


def test_a_recording_that_is_here_is_not_its_namesake(tmp_path):
    (tmp_path / "monday").mkdir()
    (tmp_path / "monday/m.csv").touch()
    for typed in (str(tmp_path / "monday/m.csv"), r"D:\lab\Day 1\cage\top\m.mp4"):
        with pytest.raises(InputError, match="in another folder"):
            meant(typed, str(tmp_path / "day2/cage/top/m.csv"))
