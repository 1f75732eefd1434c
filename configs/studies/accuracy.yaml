# The accuracy table of docs/results.md, which says where the datasets come from:
#   recsys study configs/studies/accuracy.yaml --to accuracy.md
datasets:
  - {name: ML-100K ratio, dataset: ml-100k, protocol: ratio}
  - {name: ML-100K, dataset: ml-100k}
  - {name: Rebuilt ML-1M, dataset: ml-1m-rebuilt}  # `ml-1m` downloads the published one
  - {name: Rebuilt ML-1M in file order, dataset: ml-1m-rebuilt, settings: {protocol.ties: file}}
  - {name: Online Retail, dataset: online-retail, settings: {dataset.items: {text: [Description]}}}
  - {name: Dense Book-Crossing, dataset: book-crossing-dense}
protocol: loo
models: [Pop, ItemKNN, EASE, BPR, ALS, CosineCF, ContentBased, BayesianPMF, Transitions, TwoTower]
trials: 0  # the defaults
seeds: 1
