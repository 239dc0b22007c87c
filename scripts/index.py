"""Write the site's index, and put MathJax beside it."""

from polyaglm.study.site import copy_mathjax, index
from polyaglm.study.stage import arguments, write_text

given = arguments()
page, mathjax = given.outputs
copy_mathjax(mathjax)
write_text(page, index(given.inputs, given.settings["analyses"]))
