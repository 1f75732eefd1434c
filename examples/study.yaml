datasets: [ml-100k, examples/grocer]
protocol: loo
models: [Pop, EASE, "plugins/pure_svd.py:PureSVD"]
trials: 3
seeds: 2
