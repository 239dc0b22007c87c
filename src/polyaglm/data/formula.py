"""A formula's parts. formulaic expands the fixed effects; offsets and lme4's group terms are taken out first."""

import re
from dataclasses import dataclass
from typing import Any

import pandas as pd

from polyaglm.data.expressions import Expression

type Term = list[str]  # the expressions that it multiplies; none for the intercept
_QUOTED = r"`[^`]*`|\"[^\"]*\"|'[^']*'"


@dataclass(frozen=True)
class Formula:
    response: str
    fixed: list[Term]
    groups: list[tuple[list[Term], Term]]  # (the effects that vary, the factors whose crossing names a group)
    offsets: list[str]

    def expressions(self) -> list[str]:
        """All that the right-hand side computes."""
        terms = [*self.fixed, *(term for effects, by in self.groups for term in [*effects, by]), self.offsets]
        return list(dict.fromkeys(text for term in terms for text in term))


def _split(text: str, marks: str) -> list[str]:
    """Cut before each of `marks` that is outside brackets and quotes."""
    cuts, depth = [0], 0
    for match in re.finditer(rf"{_QUOTED}|.", text, re.DOTALL):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if depth == 0 and match[0] in marks:
            cuts.append(match.start())
    if depth:
        raise ValueError(f"The brackets in {text.strip()!r} do not match.")
    return [text[a:b].strip() for a, b in zip(cuts, [*cuts[1:], len(text)], strict=True)]


def _terms(text: str) -> list[Term]:
    import formulaic

    try:
        parsed: Any = formulaic.Formula(text or "1")
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(
            f"Cannot read {text!r} in the formula: {reason} Put names with spaces in `backticks`."
        ) from None
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise ValueError(f"Cannot read {text!r} in the formula. A group term needs its brackets: (1 | centre).")
    kinds = {"lookup": "`{}`", "python": "{}"}
    return [
        [kinds[f.eval_method.value].format(f.expr) for f in t.factors if f.eval_method.value in kinds] for t in parsed
    ]


def parse(text: str, available: list[str]) -> Formula:
    """`available` are the columns that a dot stands for, less the response."""
    sides = _split(text, "~") if isinstance(text, str) else []
    if len(sides) != 2 or not sides[0]:
        raise ValueError(f"A formula is text with one ~, such as 'y ~ x', not {text!r}.")
    taken = Expression(sides[0]).variables
    others = " + ".join(f"`{name}`" for name in available if name not in taken)
    right = re.sub(rf"{_QUOTED}|(?<![\w.])\.(?![\w.])", lambda m: f"({others})" if m[0] == "." else m[0], sides[1][1:])
    fixed, groups, offsets = [], [], []
    for piece in _split(right, "+-"):
        body = piece.lstrip("+ ")
        if power := re.fullmatch(r"([\w.]+|`[^`]*`)\s*(?:\^|\*\*)\s*(\d+)", body):
            raise ValueError(f"In a formula, {body} crosses a term with itself. Write I({power[1]} ** {power[2]}).")
        whole = len(_split(body, ":*/^")) == 1
        if whole and (offset := re.fullmatch(r"offset\s*\((.*)\)", body, re.DOTALL)):
            offsets.append(offset[1])
        elif whole and body.startswith("(") and body.endswith(")") and len(parts := _split(body[1:-1], "|")) > 1:
            if not (effects := _terms(parts[0])):
                raise ValueError(f"The group term {body} has no effect that varies.")
            for by in _terms("0 + " + parts[-1][1:]):
                groups += [([each], by) for each in effects] if len(parts) > 2 else [(effects, by)]
        else:
            fixed.append(piece)
    return Formula(sides[0], _terms(" ".join(fixed).lstrip("+ ")), groups, offsets)


def full_rank(terms: list[Term], factors: set[str]) -> list[list[tuple[str, bool]]]:
    """The products to build, each a list of (expression, whether its reference level is left out)."""
    if not any(text in factors for term in terms for text in term):
        return [[(text, False) for text in term] for term in terms]
    import formulaic

    texts = list(dict.fromkeys(text for term in terms for text in term))
    sample = pd.DataFrame({f"f{j}": pd.Categorical([0, 1]) if t in factors else [0.0, 1] for j, t in enumerate(texts)})
    written = [":".join(f"f{texts.index(text)}" for text in term) or "1" for term in terms]
    spec: Any = formulaic.model_matrix(written, sample, output="numpy", context={}).model_spec
    return [
        [(texts[int(each.factor.expr[1:])], each.reduced) for each in scoped.factors]
        for term in spec.structure
        for scoped in term.scoped_terms
    ]
