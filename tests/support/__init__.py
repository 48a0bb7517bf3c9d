"""What several test modules share: simulated data, small models and oracles."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
RELEASES = ROOT / "tests/releases"
