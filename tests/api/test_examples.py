"""The examples in the manual, as a script without a `__main__` guard."""

import subprocess
import sys

import pytest

import agentloop
from agentloop.api.hosting import Venue
from agentloop.api.keywords import Options
from agentloop.api.options import DESIGNER_OPTIONS, OPERATION_OPTIONS, SEARCH_OPTIONS
from tests.test_docs import blocks


def test_the_examples_run(tmp_path):
    script = [*blocks("api.md", "python"), 'agentloop.export("heat")\n', *blocks("export.md", "python")]
    (tmp_path / "script.py").write_text("".join(script))
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)
    assert agentloop.open_run(tmp_path / "mine").summary.unknowns["k"] == pytest.approx(0.1, rel=1e-2)


def test_the_typed_keywords_are_those_that_a_search_takes():
    taken = {*SEARCH_OPTIONS, *OPERATION_OPTIONS, *DESIGNER_OPTIONS, *Venue._fields, "agents"}
    assert Options.__optional_keys__ == taken
