import subprocess
import sys

import pandas as pd
import pytest
from PIL import Image

import pgm_motion as pgm


@pytest.fixture
def files(tmp_path, walks, fitted, display):
    training, points = walks[0].table, display.table.drop(columns="label")
    tables = {
        "walk": training,
        "points": points.assign(note="007"),
        "no_y": points.drop(columns="y"),
        "still": points.drop(columns=["vx", "vy"]),
        "text": points.astype(object).replace(points["x"][3], "n.d."),
        "twice": training.replace({"label": {"neck": "head"}}),
        "short": training.query("frame < 3"),
        "solid": points.assign(z=0.0, vz=0.0),
    }
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    fitted.save(tmp_path / "model.nc")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "model.nc").read_bytes()[:20_000])
    (tmp_path / "typo.toml").write_text("[body]\nphase = 3\n")


def test_fit_label_and_report(command, files, display, tmp_path):
    assert command("fit body walk.csv --fps 60 -o walker.nc")[0] == 0
    code, out, _ = command("label walker.nc points.csv -o out.csv --scores scores.csv --posterior p.nc --single-frames")
    assert code == 0 and "40 of 40 frames" in out
    labeled = pd.read_csv(tmp_path / "out.csv", dtype={"note": str}).fillna("")
    assert list(labeled) == ["frame", "x", "y", "vx", "vy", "note", "label", "probability"]
    assert labeled["x"].equals(display.table["x"]) and set(labeled["note"]) == {"007"}
    assert (labeled["label"] == display.table["label"]).mean() > 0.95
    assert list(pd.read_csv(tmp_path / "scores.csv"))[:3] == ["frame", "log_odds", "phase"]
    assert pgm.load(tmp_path / "p.nc")["labels"]["label"].values.tolist() == labeled["label"].tolist()
    assert command("report p.nc -o page.html")[0] == 0
    assert "40 of 40 frames" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("label model.nc no_y.csv -o out", "no_y.csv: no column 'y'"),
        ("label model.nc still.csv --single-frames -o out", "velocities"),
        ("label model.nc text.csv -o out", "text.csv, line 5: x is 'n.d.'"),
        ("label model.nc solid.csv -o out", "solid.csv has 3D points, but the model is 2D"),
        ("label cut.nc points.csv -o out", "cut.nc is not a model or posterior file, or it is truncated"),
        ("label model.nc absent.csv -o out", "absent.csv: no such file"),
        ("label model.nc points.csv -o ./points.csv", "is an input"),
        ("label model.nc points.csv -o out --scores out", "two outputs"),
        ("label model.nc points.csv -o out --scores model.nc/scores.csv", "model.nc"),
        ("label model.nc points.csv -o out --recipe lopy", "did you mean 'loopy'"),
        ("label model.nc points.csv -o out --detection 2", "detection"),
        ("fit body twice.csv -o out", "twice.csv: frame 0 has two points named 'head'"),
        ("fit body short.csv -o out", "short.csv: too few frames"),
        ("fit body points.csv -o out", "points.csv has no labeled points"),
        ("fit typo.toml walk.csv -o out", "did you mean 'phases'"),
        ("fit bdy walk.csv -o out", "did you mean 'body'"),
        ("report model.nc -o out", "is a model"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(line, message, command, files, tmp_path):
    (tmp_path / "out").write_text("an earlier result")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code, _, error = command(f"{line} --overwrite")
    assert code == 1 and message in error and error.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.feature
def test_the_demo_measures_its_accuracy_and_draws(command, tmp_path):
    code, out, _ = command("demo -o shown")
    table = pd.read_csv(tmp_path / "shown/labeled.csv").dropna(subset="input_label")
    recall = (table["label"] == table["input_label"]).mean()
    assert code == 0 and recall > 0.97 and f"{recall:.3f}" in out
    assert Image.open(tmp_path / "shown/walker.gif").n_frames > 10
    assert all(Image.open(tmp_path / f"shown/{name}.png").width > 500 for name in ("frame", "phases", "movemes"))


@pytest.mark.parametrize(("module", "heavy"), [("cli.main", "numpy"), ("api", "torch")])
def test_heavy_libraries_load_late(module, heavy):
    check = f"import sys, pgm_motion.{module}; sys.exit({heavy!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
