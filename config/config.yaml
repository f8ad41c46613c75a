# Defaults for `snakemake --config KEY=VALUE`. docs/workflow.md lists the other keys.
suite: quick
print_max: 4
