# micromamba create -f environment.yml, or conda env create -f environment.yml
name: polyaglm
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:  # Snakemake is not on conda-forge
      - -r requirements.lock
      - -e .
