# Gowalla's check-ins (Cho, Myers and Leskovec, 2011) in the split of NGCF and LightGCN. Put its files in dataset/gowalla/.
# Each line is a user and then their places, sorted by id. The papers report --set protocol.topk=20.
interactions: ../../dataset/gowalla/train.txt
test: ../../dataset/gowalla/test.txt
layout: lists
