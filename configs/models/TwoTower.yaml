# Settings for TwoTower, laid over its defaults. `recsys models TwoTower` lists them all.
# embedding_size: 128
# use_text: true
