"""The JavaScript packages that the tests of front ends use."""

import os
from pathlib import Path

import pytest

FRONT_ENDS = Path(__file__).parent.parent / "front_ends"


def node_modules():
    """Skips the test where they are not installed, but fails it in CI."""
    folder = FRONT_ENDS / "node_modules"
    if not folder.is_dir() and not os.environ.get("CI"):
        pytest.skip("Run npm install in tests/front_ends")
    assert folder.is_dir(), "CI needs the packages of tests/front_ends/package.json"
    return folder
