"""Run a notebook's .py file, and write it with its outputs and as a page."""

from polyaglm.study.site import as_text, execute, heading, render
from polyaglm.study.stage import arguments, write_text

given = arguments()
(source,), (executed, page) = given.inputs, given.outputs
notebook = execute(source)
write_text(executed, as_text(notebook))
write_text(page, render(notebook, heading(source)[0]))
