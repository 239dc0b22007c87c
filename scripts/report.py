"""Write an analysis's report from its saved fits."""

import matplotlib

from polyaglm.fit.storage import load
from polyaglm.study.analysis import build
from polyaglm.study.report import report
from polyaglm.study.stage import arguments, write_text

matplotlib.use("agg")
given = arguments()
(data, saved, beside), (output,) = given.inputs, given.outputs
write_text(output, report(output.parent.name, load(saved, build(given.settings, data)), load(beside)))
