# CompGCN on IMDB with MAHGA, tuned on validation scores.
data: IMDB
model:
  backbone:
    class_path: CompGCN
    init_args:
      dropout: 0.59
  augmenter:
    class_path: MAHGA
    init_args:
      consistency: 1.2
      temperature: 0.32
      rcvae:
        class_path: RCVAE
        init_args:
          scale: 0.32
      edges_per_node: 1.8
  lr: 0.004
  weight_decay: 5.2e-05
