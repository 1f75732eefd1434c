# A made-up grocer for the shop's tutorial. Each customer has a few favourite products and two favourite categories.
interactions: orders.csv
items:
  file: products.csv
  text: [name]
  categorical: [category]
