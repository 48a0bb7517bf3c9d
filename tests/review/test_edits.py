import pandas as pd
import xarray as xr

import pgm_motion as pgm
from pgm_motion.models.body.tracklets.answers import edited, read_answers


def test_an_edit_to_clutter_leaves_the_other_clutter_as_sure_as_it_was(tmp_path):
    recording = pgm.read(pd.DataFrame({"frame": 0, "x": [1.0, 2.0], "y": 1.0, "z": 1.0}))
    columns = {"label": ["head", ""], "probability": [0.6, 0.9], "tracklet": [0, 1], "individual": [1, -1]}
    labels = xr.Dataset({name: ("point", pd.Series(own).to_numpy(copy=True)) for name, own in columns.items()})
    (tmp_path / "a.csv").write_text("frame,x,y,z,label,until\n0,1,1,1,(clutter),0\n")
    after = edited(xr.DataTree.from_dict({"labels": labels}), recording, read_answers(tmp_path / "a.csv"))["labels"]
    assert after["label"].values.tolist() == ["", ""] and after["probability"].values.tolist() == [1, 0.9]
