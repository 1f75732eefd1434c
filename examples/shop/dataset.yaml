# A made-up shop: 10 customers, 24 products and 52 events.
interactions: events.csv
event_weights: {view: 1, cart: 2, purchase: 3, like: 4}
items:
  file: products.csv
  text: [name, category]
  categorical: [category]
  multi_valued: {tags: "|"}
  numeric: [price]
users:
  file: customers.csv
  categorical: [country]
  numeric: [age]
