# snakemake --profile profiles/slurm
executor: slurm
jobs: 16
latency-wait: 30
default-resources:
  runtime: 30  # minutes; add slurm_partition and slurm_account here if your cluster needs them
