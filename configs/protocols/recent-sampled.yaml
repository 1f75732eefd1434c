# An example for --protocol: the latest 5% of all rows, ranked among 500 negatives. docs/reference/settings.md has the keys.
split: time
valid_fraction: 0.05
test_fraction: 0.05
negatives: 500
refit: true
topk: [5, 10, 20]
