cores: all
keep-going: true
rerun-incomplete: true
nolock: true # the workflow takes locks of its own, which a kill cannot leave behind
scheduler: greedy
quiet: [rules, host]
