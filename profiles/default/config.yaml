# After a kill, the same plain command recovers. The Snakefile takes a lock that dies with its process.
rerun-incomplete: true
nolock: true
