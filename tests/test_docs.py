import re
from pathlib import Path

import jupytext
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)), {})
    plt.close("all")
    assert "log(arsenic)" in capsys.readouterr().out


@pytest.mark.parametrize("source", sorted(ROOT.glob("notebooks/*.py")), ids=lambda path: path.stem)
def test_each_notebook_is_in_step_with_its_source_and_carries_its_figures(source):
    paired = jupytext.read(source.with_suffix(".ipynb"))
    assert [cell.source for cell in paired.cells] == [cell.source for cell in jupytext.read(source).cells], (
        "Run snakemake -j4 refresh_notebooks."
    )
    assert any("image/png" in each.get("data", {}) for cell in paired.cells for each in cell.get("outputs", []))
    assert source.with_suffix(".ipynb").stat().st_size < 800_000


def test_links_lead_to_files():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []
