# MovieLens ml-latest-small (Harper and Konstan 2015). See docs/tutorial.md.
target: movie
nodes:
  movie:
    file: ${HETAUG_DATA}/movielens/movies.csv
    id: movieId
    label: genres
    label_separator: "|"
    unlabelled: ["(no genres listed)"]
    text: [title]
  user: {}
edges:
  rated:
    file: ${HETAUG_DATA}/movielens/ratings.csv
    source: {user: userId}
    target: {movie: movieId}
