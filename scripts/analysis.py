"""Fit one entry of `analyses`."""

import sys

from polyaglm.study.analysis import build, fit_both, summary_csv
from polyaglm.study.stage import arguments, write_result, write_text

given = arguments()
summary, saved, beside, record = given.outputs
entry = {"seed": 0} | given.settings
try:
    fit, other = fit_both(entry, build(entry, given.inputs[0]))
except ValueError as error:
    sys.exit(f"Analysis {summary.parent.name!r}: {error}")
write_text(summary, summary_csv(fit.summary()))
fit.save(saved)
other.save(beside)
write_result(record, {"warnings": fit.warnings, "notes": fit.notes}, entry)
