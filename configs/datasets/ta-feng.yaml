# The Ta-Feng grocery's sales (Hsu, Chung and Huang, 2004) as on Kaggle, with product classes, ages and districts.
interactions: ../../dataset/ta-feng/ta_feng_all_months_merged.csv
items: {categorical: [PRODUCT_SUBCLASS]}
users: {categorical: [AGE_GROUP, PIN_CODE]}
