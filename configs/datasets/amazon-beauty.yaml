# The 5-core of Amazon's Beauty reviews (McAuley et al., 2015), as prepared by Zhou et al. (2020).
interactions: ../../dataset/amazon-beauty/Beauty.txt
layout: lists
