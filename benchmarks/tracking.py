"""`track` against bare decoding with OpenCV's own detect and track calls, and its memory on a long clip."""

from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
from displays import data_folder
from timing import milliseconds, peak_of

from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.vision.tracking import FLOW_WINDOW, Tracker
from pgm_motion.vision.video import read_video, write_video


def bare(path: Path) -> None:
    before = None
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            grey = cv2.cvtColor(frame.to_ndarray(format="rgb24"), cv2.COLOR_RGB2GRAY)
            if before is not None:
                corners = cv2.goodFeaturesToTrack(before, Tracker.points, 0.03, 3)
                cv2.calcOpticalFlowPyrLK(before, grey, corners, None, winSize=(FLOW_WINDOW,) * 2, maxLevel=2)
            before = grey


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        for name in ("traffic/bgslibrary_video02.avi", "weizmann/daria_walk.avi"):
            clip = data_folder() / "video" / name
            ours = milliseconds(lambda clip=clip: write_delimited(Tracker().tables(clip), Path(folder, "out.csv")), 5)
            peer = milliseconds(lambda clip=clip: bare(clip), 5)
            print(f"{name}: {ours:.0f} ms, bare {peer:.0f} ms ({ours / peer:.2f} times as long)")
        for repeats in (5, 50):
            copies = (each._replace(time=4 * n + each.time) for n in range(repeats) for each in read_video(clip))
            write_video(copies, Path(folder, "long.mp4"))
            print("{} copies: {:.1f} s, {:.3f} GB".format(repeats, *peak_of("track long.mp4 -o long.csv", folder)))
