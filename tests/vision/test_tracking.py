import subprocess

import av
import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imageio_ffmpeg import get_ffmpeg_exe
from scipy.ndimage import sobel, uniform_filter
from support.clips import acting, save, sliding

import pgm_motion as pgm
from pgm_motion.vision.background import _median, with_foreground
from pgm_motion.vision.boxes import find_boxes
from pgm_motion.vision.corners import saliency
from pgm_motion.vision.tracking import colour_histograms
from pgm_motion.vision.video import Picture, read_video


def encode(images, path, codec, pixels="yuv420p", rotation=0, **options):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=25, options={"qscale": "2"})
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = *images.shape[1:3], pixels
        if rotation:
            stream.set_display_rotation(rotation)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("measure", ["ltk", "harris", "forstner"])
def test_saliency_follows_the_structure_tensor(measure):
    grey = np.random.default_rng(0).integers(0, 255, (20, 20), np.uint8)
    gradient = np.stack([sobel(grey.astype(float), axis) / (4 * 255) for axis in (0, 1)], -1)
    tensor = uniform_filter(gradient[..., None] * gradient[..., None, :], (3, 3, 1, 1))
    small, large = np.moveaxis(np.linalg.eigvalsh(tensor), -1, 0)
    harris = np.sqrt((small * large - 0.04 * (small + large) ** 2).clip(0))
    expected = {"ltk": small, "harris": harris, "forstner": small * large / (small + large)}[measure]
    assert saliency(grey, measure)[2:-2, 2:-2] == pytest.approx(expected[2:-2, 2:-2], abs=1e-4)


@given(st.integers(0, 5), st.integers(0, 99))
def test_the_background_is_the_median(half, seed):
    images = np.random.default_rng(seed).integers(0, 255, (2 * half + 1, 4, 5, 3), np.uint8)
    assert np.array_equal(_median(list(images)), np.median(images, 0))


def test_histograms_match_opencv():
    image = np.random.default_rng(0).integers(0, 255, (30, 40, 3), np.uint8)
    patch = cv2.cvtColor(image[7:18, 20:31], cv2.COLOR_RGB2HSV_FULL)
    expected = cv2.calcHist([patch], [0, 1, 2], None, [4] * 3, [0, 256] * 3).ravel()
    found = colour_histograms(image, np.array([[25, 12], [0, 0]]))
    assert np.array_equal(found[0], expected) and found[1].sum() == 121


@pytest.mark.parametrize("kind", ["plain", "grey", "odd", "rotated", "uneven", "large", "harris", "forstner"])
def test_points_move_with_a_sliding_square(kind, tmp_path):
    images, path, settings, zoom = sliding(), tmp_path / "clip.mov", {}, 1
    times = np.append(0, np.tile([0.02, 0.06], 15).cumsum())[:30] if kind == "uneven" else np.arange(30) / 25
    if kind == "grey":
        encode(images, path, "png", "gray")
    elif kind == "odd":
        encode(images[:, :95, :127], path, "png", "rgb24")
    elif kind == "rotated":
        encode(np.rot90(images, -1, (1, 2)), path, "h264", rotation=90)
    elif kind == "large":
        settings, zoom = {"size": 128}, 3
        save(images.repeat(3, 1).repeat(3, 2), path)
    else:
        settings = {"detector": kind} if kind in ("harris", "forstner") else {}
        save(images, path, times)
    table = pgm.track(path, **settings).table
    assert table.groupby("frame")["time"].first().to_numpy() == pytest.approx(times, abs=1e-3)
    seconds = np.append(np.diff(times), times[-1] - times[-2])[table["frame"]]
    steps = table[["vx", "vy"]].mul(seconds / zoom, axis=0).groupby(table["frame"]).median()
    assert np.abs(steps - [2, 1]).max(axis=None) < 0.25
    offsets = table[["x", "y"]] / zoom - np.outer(table["frame"], (2, 1)) - [22, 32]
    assert (offsets.abs().max(axis=1) < 14).mean() > 0.95 and table.groupby("track").size().max() >= 15


def test_frames_in_which_nothing_moves_have_a_row_with_no_place(command, fitted, tmp_path):
    save(sliding(step=(0, 0)), tmp_path / "still.mp4")
    fitted.save(tmp_path / "model.nc")
    assert command("track still.mp4 -o points.csv.gz")[0] == 0
    assert command("label model.nc points.csv.gz -o out.csv --scores scores.csv")[0] == 0
    assert pd.read_csv(tmp_path / "out.csv")["x"].isna().sum() == 30
    assert (pd.read_csv(tmp_path / "scores.csv")["log_odds"] < 0).sum() == 30
    assert pgm.track(tmp_path / "still.mp4", background=True).table["vx"].abs().max() < 1


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.avi", "mpeg4", {}),
        ("a.mkv", "h264", {}),
        ("a.mp4", "h264", {}),
        ("a.mp4", "mpeg4", {"movflags": "faststart"}),
    ],
)
@pytest.mark.feature
def test_a_cut_video_is_refused_and_a_whole_one_is_not(command, tmp_path, name, codec, options):
    path = encode(
        np.random.default_rng(0).integers(0, 255, (40, 48, 48, 3), np.uint8), tmp_path / name, codec, **options
    )
    assert [each.time for each in read_video(path)] == pytest.approx(np.arange(40) / 25)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    code, _, error = command(f"track {name} -o points.csv")
    assert code == 1 and name in error and "cut short" in error and not (tmp_path / "points.csv").exists()


@pytest.mark.parametrize("name", ["notes.txt", "empty.mp4", "still.png"])
def test_what_is_no_video_is_refused(tmp_path, name):
    still = cv2.imencode(".png", sliding()[0])[1].tobytes()
    (tmp_path / name).write_bytes({"txt": b"some words\n" * 500, "mp4": b"", "png": still}[name[-3:]])
    with pytest.raises(pgm.InputError, match=f"{name} is not a video"):
        pgm.track(tmp_path / name)


@pytest.mark.parametrize("degrees", [0, 30, -60, 90])
def test_the_best_box_is_the_drawn_one(degrees):
    image = np.full((200, 200, 3), 200, np.uint8)
    cv2.fillConvexPoly(image, cv2.boxPoints(((90, 110), (13, 36), -degrees)).astype(np.int32), (20, 20, 90))
    x, y, width, _, angle, _ = find_boxes(image, np.ones((200, 200)), 200, 5)[0]
    assert np.hypot(x - 90, y - 110) < 5 and width == 13 and np.degrees(angle) == pytest.approx(degrees)


def test_from_video_to_a_drawn_result(command, tmp_path):
    for person in (0, 2, 4):
        save(acting("walk", person), tmp_path / f"{person}.mp4")
        assert command(f"track {person}.mp4 -o {person}.csv")[0] == 0
    assert command("fit body 0.csv 2.csv --parts 6 -o walker.nc")[0] == 0
    assert command("label walker.nc 4.csv -o out.csv --scores s.csv --video 4.mp4 --overlay drawn.mp4")[0] == 0
    assert (pd.read_csv(tmp_path / "s.csv")["log_odds"] > 0).mean() > 0.9
    assert [each.image.shape for each in read_video(tmp_path / "drawn.mp4")] == [(480, 720, 3)] * 50
    assert "is an input" in command("label walker.nc 4.csv -o out.csv --video 4.mp4 --overlay 4.mp4")[2]


def test_bodies_and_phase_movemes_are_learned_from_boxes(tmp_path):
    boxes = pgm.track(save(acting("walk", frames=60, height=160), tmp_path / "walk.mp4"), detector="boxes")
    body = pgm.fit(pgm.models.Body(parts=4, appearance=True), boxes)
    labeled = pgm.posterior.labeled_points(pgm.infer(body, boxes), boxes)
    assert {"width", "height", "angle"} <= set(body.appearance.columns) and (labeled["label"] != "").sum() > 150
    # Boxes that only turn, in place, still have movemes.
    turned = np.arange(200) // 50 % 2
    table = pd.DataFrame({"frame": np.arange(200).repeat(3), "label": list("abc") * 200, "width": 2, "height": 5})
    table = table.assign(
        x=[0, 0, 4] * 200, y=[0, 9, 3] * 200, angle=np.outer(turned * np.sin(np.arange(200) / 2), [0.5, 0, 0]).ravel()
    )
    series = pgm.read_series(table, fps=25)
    movemes = pgm.fit(pgm.models.Movemes(method="phases", movemes=2), series)
    found = pgm.posterior.segment_table(pgm.infer(movemes, series))["moveme"]
    assert pd.crosstab(found, turned).max(axis=1).sum() > 170


@pytest.mark.feature
@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ("-display_hflip", lambda image: image[:, ::-1]),
        ("-display_vflip", lambda image: image[::-1]),
        ("-display_rotation 90", np.rot90),
        ("-display_rotation 90 -display_hflip", lambda image: np.rot90(image)[:, ::-1]),
        ("", lambda image: image.repeat(2, axis=1)),
    ],
)
def test_pictures_are_as_a_player_shows_them(options, shown, tmp_path):
    images = sliding(3)
    wide = "" if options else "-aspect 256:96"
    line = f"{options} -i {save(images, tmp_path / 'a.mp4')} -c copy {wide} {tmp_path}/b.mp4"
    subprocess.run([get_ffmpeg_exe(), *line.split()], check=True, capture_output=True)
    image = next(read_video(tmp_path / "b.mp4")).image
    assert np.abs(image.astype(int) - shown(images[0])).mean() < 4


def test_a_trembling_camera_makes_no_foreground():
    rng = np.random.default_rng(0)
    wall = rng.integers(256, size=(120, 140, 3), dtype=np.uint8)
    corners = rng.integers(7, size=(30, 2))
    pictures = [Picture(n / 25, wall[y : y + 100, x : x + 120]) for n, (x, y) in enumerate(corners)]
    steadied, masks = zip(*with_foreground(pictures), strict=True)
    assert not np.array(masks)[:, 8:-8, 8:-8].any()
    assert np.array([picture.in_file(np.zeros(2)) for picture in steadied]) == pytest.approx(corners[0] - corners)


def test_a_pan_beyond_the_first_picture_keeps_the_wall_in_place():
    wall = np.random.default_rng(0).integers(256, size=(100, 300, 3), dtype=np.uint8)
    pictures = [Picture(n / 25, wall[:, 3 * n : 3 * n + 120]) for n in range(50)]
    steadied, masks = zip(*with_foreground(pictures), strict=True)
    origins = np.array([picture.in_file(np.zeros(2)) for picture in steadied])
    assert origins[:, 0] - origins[0, 0] == pytest.approx(-3 * np.arange(50), abs=0.5)
    assert np.mean(masks) < 0.02
