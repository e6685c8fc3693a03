# MAGNN on IMDB with MAHGA, tuned on validation scores.
data: IMDB
model:
  backbone:
    class_path: MAGNN
    init_args:
      dropout: 0.68
  augmenter:
    class_path: MAHGA
    init_args:
      consistency: 1.1
      temperature: 0.44
      rcvae:
        class_path: RCVAE
        init_args:
          scale: 0.5
      edges_per_node: 1.4
  lr: 0.01
  weight_decay: 0.00018
