"""Titsias's one-vs-each bound on the softmax, as a likelihood: a product of sigmoids over each class's rivals.

It predicts, and is scored, through the softmax.
"""

from typing import ClassVar

import numpy as np

from polyaglm.algebra.logistic import Logistic
from polyaglm.algebra.problem import Block
from polyaglm.families.base import Feature
from polyaglm.families.multinomial import Multinomial
from polyaglm.runtime.limits import check_room


class OneVsEach(Multinomial):
    name = "one_vs_each"
    refused: ClassVar[dict[Feature, str]] = {
        feature: remedy for feature, remedy in Multinomial.refused.items() if feature is not Feature.LINEAR_RESPONSE
    }

    def fitted(self, block: Block) -> Block:
        """A class y seen in a row gives a success against each other class k, with the design (e_y − e_k) ⊗ x."""
        (events, trials, _, _), (p, n), outputs = block.likelihood, block.columns.shape, self.outputs
        check_room(n * outputs**2 * p, "The one-vs-each design", 'Use family="multinomial".')
        counts = np.vstack([trials - events.sum(axis=0), events])
        seen, rows = (np.repeat(each, outputs) for each in np.nonzero(counts > 1e-9 * trials))
        other = (seen + 1 + np.arange(len(seen)) % outputs) % (outputs + 1)
        signs = np.eye(outputs + 1)[1:, seen] - np.eye(outputs + 1)[1:, other]
        columns = np.ascontiguousarray((signs[:, None] * block.columns[:, rows]).reshape(outputs * p, -1))
        weights, extra = counts[seen, rows], None if block.extra is None else block.extra[rows]
        return Block(Logistic(weights[None], weights, weights, np.zeros(len(rows))), columns, extra)

    def fitted_constant(self, constant: float) -> float:
        return 0.0
