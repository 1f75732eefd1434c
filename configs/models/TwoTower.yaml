# Settings for TwoTower, laid over its defaults. docs/two-tower.md lists them all.
# embedding_size: 128
# use_text: true
