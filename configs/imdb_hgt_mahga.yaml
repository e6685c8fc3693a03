# HGT on IMDB with MAHGA, tuned on validation scores.
data: IMDB
model:
  backbone:
    class_path: HGT
    init_args:
      dropout: 0.63
  augmenter:
    class_path: MAHGA
    init_args:
      consistency: 1.9
      temperature: 0.35
      rcvae:
        class_path: RCVAE
        init_args:
          scale: 0.43
      edges_per_node: 1.9
  lr: 0.0017
  weight_decay: 0.00012
