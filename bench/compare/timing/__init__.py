"""The comparison with other libraries: launching colltime.c, its suites, and the page made of the results."""

import sys
from pathlib import Path

# The test bed launches the jobs.
sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "tests"))
