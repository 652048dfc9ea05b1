import re
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "agents.md"


def test_the_manuals_example_declares_an_agent_without_warnings():
    scope = {"__name__": __name__}
    for code in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL):
        exec(code, scope)
    assert [each.approval for each in scope["refunds"].spec().tools] == ["never", "ask"]
    assert scope["refunds"].warnings() == []
