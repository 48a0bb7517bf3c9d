"""Picture n is the n-th that decodes, wherever reading starts."""

from fractions import Fraction

import av
import numpy as np
import pytest

from pgm_motion.vision.extent import Extent, check_fit
from pgm_motion.vision.seeking import Video
from pgm_motion.vision.video import read_video

PICTURES = 200
B_FRAMES = {"g": "24", "bf": "3"}
KINDS = {
    "uneven.mp4": ("h264", B_FRAMES),
    "uneven.mkv": ("h264", B_FRAMES | {"x264-params": "open-gop=1"}),
    "uneven.webm": ("libvpx-vp9", {"g": "24"}),
    "a.avi": ("h264", B_FRAMES),
    "xvid.avi": ("mpeg4", B_FRAMES),
    "stills.avi": ("ffv1", {"g": "1"}),
    "a.mts": ("h264", B_FRAMES),
    "cut.mts": ("h264", B_FRAMES),
    "a.mpg": ("mpeg2video", B_FRAMES),
    "a.wmv": ("wmv2", {"g": "12"}),
    "uneven.avi": ("mpeg4", {}),
    "a.h264": ("h264", B_FRAMES),
}


def record(path, codec, options):
    """Each picture shows its number in eight bars."""
    is_uneven = "uneven" in path.name
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, rate=25, width=128, height=32, options=options)
        for number in range(PICTURES):
            bars = np.repeat([255 * (number >> bit & 1) for bit in range(8)], 16).astype(np.uint8)
            frame = av.VideoFrame.from_ndarray(np.tile(bars[:, None], (32, 1, 3)), format="rgb24")
            frame.pts, frame.time_base = number + 3 * max(0, number - 80) * is_uneven, Fraction(1, 25)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    if "cut" in path.name:  # as a camera's second file starts: between two key frames
        path.write_bytes(path.read_bytes()[188 * 20 :])


def numbers(images):
    return [int((image[16, 8::16, 0] > 128) @ 2 ** np.arange(8)) for image in images]


@pytest.mark.feature
@pytest.mark.parametrize("name", KINDS)
def test_any_picture_is_the_one_that_reading_from_the_start_gives(name, tmp_path):
    record(path := tmp_path / name, *KINDS[name])
    in_order = numbers(picture.image for picture in read_video(path))
    assert len(in_order) > 100 and in_order == list(range(PICTURES - len(in_order), PICTURES))
    video = Video(path)
    for first in [90, 3, *np.random.default_rng(0).permutation(PICTURES + 5)[:60], PICTURES - 2, PICTURES]:
        assert numbers(video.images(first, 5)) == in_order[first : first + 5]
    assert len(video._landmarks) > 2 or name in ("a.mpg", "a.wmv")  # whose small pictures share their places


@pytest.mark.parametrize("name", ["uneven.avi", "a.h264"])
def test_a_video_of_another_length_or_size_is_reported(name, tmp_path, recwarn):
    record(path := tmp_path / name, *KINDS[name])
    check_fit(path, Extent("m.csv", PICTURES - 1, np.array([120, 30])))
    assert not recwarn
    with pytest.warns(UserWarning, match=f"has {PICTURES} frames"):
        check_fit(path, Extent("m.csv", PICTURES // 2, np.empty(0)))
    with pytest.warns(UserWarning, match="is 128 by 32 pixels"):
        check_fit(path, Extent("m.csv", PICTURES - 1, np.array([120, 60])))
