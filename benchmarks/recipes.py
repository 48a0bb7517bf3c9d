"""Each recipe's accuracy and speed on the displays, as the table in docs/benchmarks.md."""

from displays import displays, measure, walks
from page import header

import pgm_motion as pgm
from pgm_motion.models.body.frames.recipe_names import RECIPES

COLUMNS = ["recall", "precision", "detection", "false bodies", "calibration error"]

if __name__ == "__main__":
    fitted, people = pgm.fit(pgm.models.Body(), walks("train")), walks("test")
    print(header("Recipe", "Visible", *map(str.capitalize, COLUMNS), "Frames/s"))
    for recipe in RECIPES:
        for visible in (4, 7, 11, 14) if recipe == "search" else (4, 11):
            found = measure(fitted, displays(people, visible, 1200 if recipe == "search" else 600), recipe)
            figures = " | ".join(f"{found[name]:.3f}" for name in COLUMNS)
            print(f"| `{recipe}` | {visible} | {figures} | {found['frames/s']:.0f} |", flush=True)
