# A generated bookshop. Some books have no genre yet.
target: book
nodes:
  book:
    file: books.csv
    id: book
    label: genre
    text: [title]
    numeric: [pages]
    categorical: [format]
  reader: {}
edges:
  reviewed:
    file: reviews.csv
    source: {reader: reader}
    target: {book: book}
    weight: stars
