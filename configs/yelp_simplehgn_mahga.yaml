# SimpleHGN on Yelp with MAHGA, tuned on validation scores.
data: Yelp
model:
  backbone:
    class_path: SimpleHGN
    init_args:
      dropout: 0.36
  augmenter:
    class_path: MAHGA
    init_args:
      consistency: 0.44
      temperature: 0.71
      rcvae:
        class_path: RCVAE
        init_args:
          scale: 0.59
      edges_per_node: 1.3
  lr: 0.01
  weight_decay: 0.0013
