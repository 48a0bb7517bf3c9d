"""The review's server, asked as its page asks it."""

import numpy as np
import pandas as pd

from pgm_motion.review.server import open_session, review_app
from support.clips import save

TOKEN = {"X-Token": "secret"}
POINT = ["frame", "x", "y", "up", "name", "doubt", "tracklet", "point"]


class Reviewer:
    def __init__(self, source, videos=()):
        self.client = review_app(open_session(source, videos), "secret").test_client()

    def __call__(self, path, **body):
        return self.client.post(f"/api/{path}", json=body, headers=TOKEN).json

    def get(self, path):
        return self.client.get(f"/api/{path}", headers=TOKEN)

    def points(self, item):
        """Of the first reel, with each one's `label`."""
        state = self(f"{item}/state")
        table = pd.DataFrame(np.frombuffer(self.get(f"{item}/points/0").data).reshape(-1, len(POINT)), columns=POINT)
        titles = np.array([*(marker["title"] for marker in state.get("markers", ())), ""])
        return table.assign(label=titles[table["name"].astype(int)]) if "markers" in state else table

    def labels(self, item):
        return self.points(item)["label"].tolist()

    def rename(self, item, old, label, **more):
        point = int(self.points(item).query("label == @old")["point"].iloc[0])
        return self(f"{item}/answer", point=point, label=label, **more)


def numbered_video(path, frames=200):
    return save(np.arange(frames, dtype=np.uint8)[:, None, None, None] * np.ones((1, 32, 48, 3), np.uint8), path)
