"""Three real studies: herds, absences and votes."""

from polyaglm.model.linear import Model
from polyaglm.study.datasets import dataset


def study_model(name: str) -> Model:
    if name == "cbpp":
        return Model("incidence ~ C(period) + (1 | herd)", dataset("lme4/cbpp"), trials="size")
    if name == "quine":
        return Model("Days ~ Eth + Sex + Age + Lrn", dataset("MASS/quine"), family="negative_binomial")
    return Model(
        "vote ~ age + Blair + Hague + Kennedy + Europe + gender", dataset("carData/BEPS"), family="multinomial"
    )
