import re
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["bootstrap", "ensembles"])
def test_the_examples_run(page):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text(encoding="utf-8")
    examples, names = re.findall(r"```python\n(.*?)```", text, re.DOTALL), {"__name__": page}
    assert len(examples) >= 4
    for example in examples:
        exec(example, names)
