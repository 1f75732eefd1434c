# The latest 1/64 of the RecSys Challenge 2015 in the split of SR-GNN (Wu et al., 2019), for --protocol next-click.
# Each line is a session's id and then its clicks. The test file has 55,898 clicks to predict.
interactions: ../../dataset/yoochoose/train.txt
test: ../../dataset/yoochoose/test.txt
layout: lists
