#!/usr/bin/env bash
# Saves one of everything on the example shops. Usage: make_archive.sh /absolute/path/version-N.zip
set -euo pipefail
shop=$(cd "$(dirname "$0")/../../examples/shop" && pwd)
cd "$(mktemp -d)"
cp -r "$shop" shop
cp -r "$shop/../grocer" grocer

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

# With repeats: a bundle that holds every kind of scorer, and a boosted one. Each is kept with the lists that it gave.
orders=(--dataset shop/orders.yaml --protocol next-basket --out orders)
recsys run BuyAgain Trending Random Transitions CosineCF ALS BayesianPMF FISM NeuMF "${orders[@]}" \
  --set CosineCF.knn_method=user --set ALS.embedding_size=4 --set FISM.embedding_size=4 --set FISM.epochs=2 \
  --set BayesianPMF.exposure_size=2 --set NeuMF.epochs=1 --set NeuMF.mlp_hidden_size=4 \
  --set NeuMF.mf_embedding_size=2 --set NeuMF.mlp_embedding_size=2
recsys run-hybrid --out orders --shares \
  BuyAgain=1,Trending=1,Random=1,Transitions=1,CosineCF=1,ALS=1,BayesianPMF=1,FISM=1,NeuMF=1
recsys export 'MixedHybrid(1:1:1:1:1:1:1:1:1)' --out orders --to all-scorers
recsys tune-hybrid BuyAgain ALS --out orders --method boosted --keep-mix --config boosted.yaml
recsys run-hybrid --out orders --config boosted.yaml
recsys export MixedHybrid --out orders --to boosted

# A backtest on order lines with prices and a return, and a bundle that has replaced another.
# The first weeks are enough, and keep the archive small.
head -n 320 "$shop/../grocer/orders.csv" >grocer/orders.csv
echo 1999,C009,P44,2025-03-04,-1,6.09 >>grocer/orders.csv
recsys backtest Pop GraphFilter --dataset grocer --periods 2 --out periods --set protocol.repeats=true \
  --set protocol.depth=10
recsys export Pop --out periods --to refreshed
recsys export GraphFilter --out periods --to refreshed

# The same orders as sessions.
clicks=(--dataset grocer --protocol next-click --set dataset.columns.session=order_id --set protocol.ties=file)
recsys run CoVisitation CosineCF "${clicks[@]}" --set protocol.depth=10 --out clicks
recsys tune-hybrid CoVisitation CosineCF --out clicks --method boosted --keep-mix --config sessions.yaml
recsys run-hybrid --out clicks --config sessions.yaml
recsys export MixedHybrid --out clicks --to sessions
recsys recommend ./sessions --history P44,P45 --json >sessions.json

for bundle in bundle all-scorers boosted refreshed; do
  recsys recommend ./$bundle --all --to $bundle.csv
done

# Only files are packed, because entries for their folders would make the archive larger.
find saved orders periods clicks bundle all-scorers boosted refreshed sessions ./*.yaml ./*.csv ./*.json -type f |
  python -c '
import sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
    for name in sorted(sys.stdin.read().splitlines()):
        archive.write(name)
' "$1"
