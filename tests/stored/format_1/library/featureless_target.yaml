target: book
nodes:
  book:
    file: books.csv
    id: book
    label: genre
  reader: {}
  publisher:
    file: publishers.csv
    id: publisher
    numeric:
    - founded
  club: {}
edges:
  reviewed:
    file: reviews.csv
    source:
      reader: reader
    target:
      book: book
    weight: stars
  published_by:
    file: books.csv
    source:
      book: book
    target:
      publisher: publisher
  member_of:
    file: members.csv
    source:
      reader: reader
    target:
      club: club
