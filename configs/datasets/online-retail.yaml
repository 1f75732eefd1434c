# UCI's Online Retail (Chen, Sain and Guo, 2012) without cancellations, with descriptions, prices and countries.
name: online-retail-sales
interactions: ../../dataset/online-retail/OnlineRetail.csv
filters:
  InvoiceNo: {not_starting_with: C}
min_user_interactions: 5
min_item_interactions: 5
items: {text: [Description], numeric: [UnitPrice]}
users: {categorical: [Country]}
