# SimpleHGN on IMDB with MAHGA, tuned on validation scores.
data: IMDB
model:
  backbone:
    class_path: SimpleHGN
    init_args:
      dropout: 0.59
  augmenter:
    class_path: MAHGA
    init_args:
      consistency: 1.5
      temperature: 0.31
      rcvae:
        class_path: RCVAE
        init_args:
          scale: 0.47
      edges_per_node: 1.9
  lr: 0.0055
  weight_decay: 0.0013
