"""Print Gibbs and CAVI beside the exact posterior. With no arguments it runs both afresh, by config/config.yaml."""

import sys
from pathlib import Path

import yaml

from polyaglm.study.comparison import as_table, compare
from polyaglm.study.config import problems
from polyaglm.study.primer import simulate
from polyaglm.study.primer_cavi import cavi
from polyaglm.study.primer_gibbs import gibbs
from polyaglm.study.stage import arguments, read_result, write_result

given = arguments()
if given.inputs:
    data, chain, bound, _identities = map(read_result, given.inputs)
    primer = given.settings
else:
    folder = Path(__file__).parents[1] / "config"
    config = yaml.safe_load((folder / "config.yaml").read_text(encoding="utf-8"))
    if found := problems(config, folder / "schema.yaml"):
        sys.exit("\n".join(found))
    primer = config["primer"]
    data = simulate(**primer["data"])
    chain = gibbs(data, primer["prior_precision"], **primer["gibbs"])
    bound = cavi(data, primer["prior_precision"], **primer["cavi"])

result = compare(data, chain, bound, primer["prior_precision"])
print(as_table(result).to_string(float_format="{:.5f}".format, na_rep=""))
print("Gibbs means less the exact ones, in Monte Carlo errors:", result["gibbs"]["errors_in_mcse"].round(2))
print(f"ELBO {bound['elbo']:.8f}, log evidence {result['exact']['log_evidence']:.8f}")
if not bound["converged"]:
    print("CAVI did not converge: raise primer.cavi.max_iterations.")
for output in given.outputs:
    write_result(output, result, given.settings)
