# HAN on IMDB with MAHGA, tuned on validation scores.
data: IMDB
model:
  backbone:
    class_path: HAN
    init_args:
      dropout: 0.5
  augmenter:
    class_path: MAHGA
    init_args:
      consistency: 0.99
      temperature: 0.44
      rcvae:
        class_path: RCVAE
        init_args:
          scale: 0.43
      edges_per_node: 2.5
  lr: 0.015
  weight_decay: 0.00025
