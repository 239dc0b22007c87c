"""Fit and save one of the three real studies."""

from polyaglm.study.stage import arguments
from polyaglm.study.studies import study_model

given = arguments()
(output,) = given.outputs
study_model(output.stem).sample(**given.settings).save(output)
