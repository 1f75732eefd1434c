# Settings for BPR, laid over its defaults. Any model can have such a file, named after it; --set overrides it.
# embedding_size: 128
# learning_rate: 0.003
