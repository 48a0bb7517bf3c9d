"""Run every benchmark, or those named, and write what each prints into its place in docs/benchmarks.md."""

import os
import re
import subprocess
import sys
from itertools import groupby
from pathlib import Path

HERE = Path(__file__).parent
PAGE, IMAGES = HERE.parent / "docs/benchmarks.md", HERE.parent / "docs/images"
PEERS = {
    "switching": "dynamax",
    "moseq": "jax-moseq",
    "ising": "pgmax,jax==0.4.38",
}  # which are too large to be dependencies


def header(*columns: str) -> str:
    return f"| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|"


def measured(name: str) -> str:
    """The script's table rows as they are, and its other lines as a list."""
    python = [os.environ.get("UV", "uv"), "run", "--with", PEERS[name], "python"] if name in PEERS else [sys.executable]
    lines = subprocess.check_output([*python, HERE / f"{name}.py"], text=True).splitlines()
    marked = [line if line[:1] in ("|", "") else f"- {line}" for line in lines]
    return "\n\n".join("\n".join(own) for mark, own in groupby(marked, lambda line: line[:1]) if mark)


if __name__ == "__main__":
    known = re.findall(r"<!-- (\w+)\.py -->", PAGE.read_text())
    if set(sys.argv[1:]) - set(known):
        sys.exit(f"choose from {', '.join(known)}")
    for name in sys.argv[1:] or known:
        print(name, result := measured(name), sep="\n", flush=True)
        before, mark, rest = PAGE.read_text().partition(f"<!-- {name}.py -->")
        PAGE.write_text(f"{before}{mark}\n\n{result}\n\n{rest[rest.index('<!-- end -->') :]}")
