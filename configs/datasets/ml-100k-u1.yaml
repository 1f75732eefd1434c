# MovieLens 100K (Harper and Konstan, 2015) with its first published fold. Unpack ml-100k.zip in dataset/.
interactions: ../../dataset/ml-100k/u1.base
test: ../../dataset/ml-100k/u1.test
users: ../../dataset/ml-100k/u.user
items: ../../dataset/ml-100k/u.item
