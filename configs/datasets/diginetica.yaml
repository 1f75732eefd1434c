# The clicks of the CIKM Cup 2016 in the split of SR-GNN (Wu et al., 2019), for --protocol next-click.
# Each line is a session's id and then its clicks. The test file has 60,858 clicks to predict.
interactions: ../../dataset/diginetica/train.txt
test: ../../dataset/diginetica/test.txt
layout: lists
