target: item
nodes:
  item:
    file: items.csv
    id: id
    label: kind
    split: fold
    numeric:
    - price
    categorical:
    - colour
    text:
    - name
  user: {}
edges:
  bought:
    file: orders.csv
    source:
      user: buyer
    target:
      item: item
    weight: count
