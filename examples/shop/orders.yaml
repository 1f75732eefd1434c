# The same made-up shop's order lines. Customers buy some products again, and six products have not sold yet.
name: shop-orders
interactions: orders.csv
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
