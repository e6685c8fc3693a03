# HPN on IMDB with MAHGA, tuned on validation scores.
data: IMDB
model:
  backbone:
    class_path: HPN
    init_args:
      dropout: 0.5
  augmenter:
    class_path: MAHGA
    init_args:
      consistency: 1.0
      temperature: 0.5
      rcvae:
        class_path: RCVAE
        init_args:
          scale: 0.4
      edges_per_node: 2.0
  lr: 0.005
  weight_decay: 0.0001
