#!/usr/bin/env bash
# Saves one of everything on the example shop. Usage: make_archive.sh /absolute/path/version-N.zip
set -euo pipefail
shop=$(cd "$(dirname "$0")/../../examples/shop" && pwd)
cd "$(mktemp -d)"
cp -r "$shop" shop

recsys sweep ALS --over embedding_size=2,4 --dataset shop
recsys tune ItemKNN --trials 2 --dataset shop
recsys run Pop BPR ALS CosineCF ContentBased BayesianPMF TwoTower --dataset shop \
  --set BPR.embedding_size=4 --set BPR.epochs=2 --set ALS.embedding_size=4 --set ContentBased.embedding_size=4 \
  --set BayesianPMF.embedding_size=2 --set BayesianPMF.draws=8 --set BayesianPMF.taste_size=2 \
  --set TwoTower.embedding_size=8 --set TwoTower.hidden_size=8 --set TwoTower.history_size=4
for method in shares fusion logistic; do
  recsys tune-hybrid ALS TwoTower --method $method --trials 2 --config $method.yaml
done
recsys run-hybrid --config logistic.yaml
recsys export TwoTower --no-refit --to bundle
python -m zipfile --create "$1" saved bundle ./*.yaml
