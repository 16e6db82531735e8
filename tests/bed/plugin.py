"""What pytest gets from the bed: the `bed` fixture, and the rule that a skipped test fails."""

from collections.abc import Generator
from pathlib import Path
from typing import TypeVar

import pytest

from bed.jobs import Bed

Report = TypeVar("Report", pytest.TestReport, pytest.CollectReport)


@pytest.fixture
def bed(tmp_path: Path) -> Bed:
    return Bed(tmp_path)


def fail_if_skipped(report: Report) -> Report:
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"a skipped test counts as failed: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    return fail_if_skipped((yield))
