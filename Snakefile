"""The study. `snakemake -j4` builds results/site/index.html and every entry under `analyses` in the config."""

import json
import os
import re
import sys
from pathlib import Path

from filelock import FileLock, Timeout
from snakemake.exceptions import WorkflowError

from polyaglm.runtime.sources import sources
from polyaglm.study.config import problems


configfile: "config/config.yaml"


if found := problems(config, "config/schema.yaml"):
    raise WorkflowError("\n".join(["config/config.yaml is not valid.", *found]))

PRIMER = config["primer"]
ANALYSES = config.get("analyses") or {}
NOTEBOOKS = sorted(path.stem for path in Path("notebooks").glob("*.py"))

# A rule depends on every package file that its script imports, less the parts that it never runs.
SAMPLERS = [f"inference/{name}" for name in ("sampler", "chain", "gibbs", "hamiltonian", "slices")]
SAMPLERS += [f"distribution/{name}" for name in ("draws", "jumps", "strips", "stream")]
VARIATIONAL = [f"inference/{name}" for name in ("methods", "variational", "bound", "sites", "svi")]
FIGURES = ["fit/plots", "fit/export"]


def code(script, *without):
    """The script, then the files that it depends on."""
    script = Path(script if "/" in script else f"scripts/{script}.py")
    found = sources(script, ["model/cluster", *(name for names in without for name in names)])
    return [str(script), *(os.path.relpath(file) for file in found if file != script)]


def settings(values):
    """Settings go through `params`, so that a change re-runs the rule. A function keeps their braces as text."""
    return lambda wildcards: json.dumps(values(wildcards) if callable(values) else values)


def results_read_by(wildcards):
    """A notebook names each result that it reads, as result("primer/gibbs") or RESULTS / "studies/cbpp.nc"."""
    text = Path(f"notebooks/{wildcards.name}.py").read_text(encoding="utf-8")
    names = [f"{name}.json" for name in re.findall(r'\bresult\("([^"]+)"\)', text)]
    return [f"results/{name}" for name in names + re.findall(r'RESULTS / "([^"]+)"', text)]


PYTHON = sys.executable
# A job ends with the Snakemake that started it, which on a cluster is the one on the job's own node. `exec` makes the
# script that process's child, and the shell's $PPID names it.
RUN = "exec {PYTHON:q} {input.code[0]:q} --parent $PPID --settings {params.settings:q} --outputs {output:q}"
RUN_ON_DATA = RUN + " --inputs {input.data:q}"
COMPILED = ancient("results/compiled.json")
LOCK = FileLock(".snakemake/run.lock")


onstart:
    try:
        LOCK.acquire(timeout=0)
    except Timeout:
        raise WorkflowError("Another run is using this folder. Wait for it to end.") from None


wildcard_constraints:
    name="[^/]+",


localrules:
    all,
    refresh_notebooks,


rule all:
    input:
        "results/site/index.html",
        "results/primer/comparison.json",
        expand("results/site/{name}.html", name=NOTEBOOKS),
        expand("results/analyses/{name}/{file}", name=ANALYSES, file=["summary.csv", "fit.nc", "report.html"]),


rule compile:
    input: code=["scripts/compile.py"]
    output: "results/compiled.json"
    params: settings=settings({})
    threads: 1
    resources: mem_mb=1000
    priority: 1
    shell: RUN


rule simulate:
    input: code=code("simulate")
    output: "results/primer/data.json"
    params: settings=settings(PRIMER["data"])
    threads: 1
    resources: mem_mb=500
    shell: RUN


rule verify_identities:
    input: COMPILED, code=code("verify_identities", SAMPLERS, FIGURES)
    output: "results/primer/identities.json"
    params: settings=settings({})
    threads: 1
    resources: mem_mb=1000
    shell: RUN


rule gibbs:
    input: COMPILED, code=code("gibbs", VARIATIONAL, FIGURES), data=rules.simulate.output
    output: "results/primer/gibbs.json"
    params: settings=settings(PRIMER["gibbs"] | {"prior_precision": PRIMER["prior_precision"]})
    threads: 1
    resources: mem_mb=1000
    shell: RUN_ON_DATA


rule cavi:
    input: COMPILED, code=code("cavi", SAMPLERS, FIGURES), data=rules.simulate.output
    output: "results/primer/cavi.json"
    params: settings=settings(PRIMER["cavi"] | {"prior_precision": PRIMER["prior_precision"]})
    threads: 1
    resources: mem_mb=1000
    shell: RUN_ON_DATA


rule compare:
    input:
        code=code("compare", FIGURES),
        data=[*rules.simulate.output, *rules.gibbs.output, *rules.cavi.output, *rules.verify_identities.output],
    output: "results/primer/comparison.json"
    params: settings=settings(PRIMER)
    threads: 1
    resources: mem_mb=1000
    shell: RUN_ON_DATA


# Stages that need only their own section of the config: folder, memory, and what they never run.
for stage, (folder, memory, unused) in {
    "audit": ("distribution", 1000, []),
    "mistakes": ("binomial", 1000, VARIATIONAL),
    "menarche": ("binomial", 1000, VARIATIONAL),
    "nodal": ("binomial", 1000, VARIATIONAL),
    "failures": ("failures", 1000, []),
    "ripley": ("processes", 1000, []),
    "classes": ("processes", 1000, []),
    "svi": ("processes", 2000, SAMPLERS),
}.items():

    rule:
        name: stage
        input: COMPILED, code=code(stage, unused, FIGURES)
        output: f"results/{folder}/{stage}.json"
        params: settings=settings(config[stage])
        threads: 1
        resources: mem_mb=memory
        shell: RUN


rule primer_process:
    input: COMPILED, code=code("primer_process", FIGURES), data=rules.simulate.output
    output: "results/processes/primer.json"
    params: settings=settings(config["primer_process"])
    threads: 1
    resources: mem_mb=1000
    shell: RUN_ON_DATA


rule study:
    input: code=code("study", FIGURES)
    output: "results/studies/{name,cbpp|quine|beps}.nc"
    params: settings=settings(config["studies"])
    threads: 1
    resources: mem_mb=1000
    shell: RUN


rule dataset:
    input: code=["scripts/dataset.py"]
    output: "results/data/{package}/{name}.csv"
    params: settings=settings({})
    threads: 1
    resources: mem_mb=1000
    shell: RUN


def entry(wildcards):
    return ANALYSES[wildcards.name]


def data_file(wildcards):
    return os.path.expanduser(entry(wildcards)["data"])


def memory_for_data(wildcards, input):
    return 2000 + round(30 * input.size_mb)


rule analysis:
    input: COMPILED, code=code("analysis", FIGURES), data=data_file
    output: ["results/analyses/{name}/" + file for file in ("summary.csv", "fit.nc", "other.nc", "record.json")]
    params: settings=settings(entry)
    threads: 2
    resources: mem_mb=memory_for_data
    shell: RUN_ON_DATA


rule report:
    input:
        code=code("report"),
        data=lambda wildcards: [data_file(wildcards), *(f"results/analyses/{wildcards.name}/{file}.nc" for file in ("fit", "other"))],
    output: "results/analyses/{name}/report.html"
    params: settings=settings(entry)
    threads: 1
    resources: mem_mb=memory_for_data
    shell: RUN_ON_DATA


rule notebook:
    input:
        results_read_by,
        lambda wildcards: code(f"notebooks/{wildcards.name}.py", SAMPLERS, VARIATIONAL)[1:],
        code=code("notebook"),
        data="notebooks/{name}.py",
    output: "results/notebooks/{name}.ipynb", "results/site/{name}.html"
    params: settings=settings({})
    wildcard_constraints: name="(?!index\\.)[^/]+"
    threads: 1
    resources: mem_mb=1500
    shell: RUN_ON_DATA


rule index:
    input: code=code("index"), data=expand("notebooks/{name}.py", name=NOTEBOOKS)
    output: "results/site/index.html", directory("results/site/mathjax")
    params: settings=settings({"analyses": list(ANALYSES)})
    threads: 1
    resources: mem_mb=500
    shell: RUN_ON_DATA


rule refresh_notebooks:
    """Copy the executed notebooks over the committed ones."""
    input: expand("results/notebooks/{name}.ipynb", name=NOTEBOOKS)
    shell: "cp {input:q} notebooks/"
