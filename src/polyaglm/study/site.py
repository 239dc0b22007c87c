"""Running the notebooks, and turning them into pages whose mathematics shows offline."""

import os
import shutil
import sys
import tempfile
from html import escape
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from polyaglm.study.page import page

MATHJAX = """<script type="text/x-mathjax-config">MathJax.Hub.Config({
tex2jax: {inlineMath: [["$", "$"]], processEscapes: true}, messageStyle: "none", showMathMenu: false,
"HTML-CSS": {availableFonts: [], preferredFont: null, webFont: "STIX-Web", imageFont: null}
});</script><script src="mathjax/MathJax.js?config=TeX-AMS-MML_HTMLorMML-full"></script>"""


def execute(source: Path) -> Any:
    """The notebook with its outputs, the same to the byte in every run."""
    import jupytext
    from jupyter_client import AsyncKernelManager
    from jupyter_client.kernelspec import KernelSpecManager
    from nbclient import NotebookClient

    notebook = jupytext.read(source)
    os.environ.pop("MPLBACKEND", None)  # a set back end would drop the figures
    with tempfile.TemporaryDirectory() as folder:
        # With no folders to search, the only kernel is this environment's own.
        sockets = {} if sys.platform == "win32" else {"transport": "ipc", "ip": f"{folder}/kernel"}
        kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **sockets)
        client = NotebookClient(
            notebook, km=kernel, record_timing=False, resources={"metadata": {"path": source.parent}}
        )
        client.execute(cleanup_kc=True)
    notebook.metadata = {
        "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
        "jupytext": {"formats": "ipynb,py:percent"},
    }
    for number, cell in enumerate(notebook.cells):
        cell.id, cell.metadata = f"cell-{number}", {}
        if "outputs" in cell:
            cell.outputs = [each for each in cell.outputs if each.get("name") != "stderr"]
    return notebook


def as_text(notebook: Any) -> str:
    import nbformat

    return nbformat.writes(nbformat.from_dict(notebook)) + "\n"


def heading(source: Path) -> tuple[str, str]:
    """A notebook's title and its first paragraph."""
    import jupytext

    title, lead = [*jupytext.read(source).cells[0].source.split("\n\n"), ""][:2]
    return title.lstrip("# "), lead


def _output(output: Any) -> str:
    from nbconvert.filters import markdown2html

    data = output.get("data", {"text/plain": output.get("text", "")})
    if "image/png" in data:
        return f'<p><img alt="The figure described in the text" src="data:image/png;base64,{data["image/png"]}"></p>'
    if "text/markdown" in data:
        return markdown2html(data["text/markdown"])
    return data.get("text/html") or f"<pre>{escape(data.get('text/plain', ''))}</pre>"


def render(notebook: Any, title: str) -> str:
    from nbconvert.filters import markdown2html

    navigation = '<nav><a href="index.html">← Contents</a></nav>'
    parts = [navigation]
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            parts.append(markdown2html(cell.source))
        elif cell.cell_type == "code":
            parts += [
                f"<details><summary>code</summary><pre>{escape(cell.source)}</pre></details>",
                *map(_output, cell.outputs),
            ]
    return page(title, "\n".join([*parts, navigation]), MATHJAX)


def index(sources: list[Path], analyses: list[str]) -> str:
    parts = [
        "<h1>Pólya-gamma augmentation</h1>",
        "<p>The figures and results on these pages come from this run of the pipeline.</p>",
    ]
    for source in sources:
        title, lead = heading(source)
        parts.append(f'<h3><a href="{escape(source.stem)}.html">{escape(title)}</a></h3><p>{escape(lead)}</p>')
    links = "".join(f'<li><a href="../analyses/{name}/report.html">{name}</a></li>' for name in map(escape, analyses))
    return page("polyaglm", "\n".join(parts) + f"<h2>Analyses</h2><ul>{links}</ul>" * bool(analyses))


def copy_mathjax(target: Path) -> None:
    """From the nbclassic package, which ships one."""
    package: Any = find_spec("nbclassic")
    shutil.copytree(Path(package.origin).parent / "static/components/MathJax", target, dirs_exist_ok=True)
