import re
from pathlib import Path

import pytest

from turnkeeper.graph.picture import mermaid


@pytest.mark.parametrize("page", ["README.md", "README.zh.md"])
def test_the_readme_draws_the_compiled_graph(make_agent, page):
    text = (Path(__file__).parent.parent / page).read_text(encoding="utf-8")
    drawn = re.findall(r"^```mermaid\n(.*?)\n```", text, re.DOTALL | re.MULTILINE)
    assert drawn == [mermaid(make_agent().setup)], "Paste the output of: python -m turnkeeper.graph.picture"
