# MAGNN on Yelp with MAHGA, tuned on validation scores.
data: Yelp
model:
  backbone:
    class_path: MAGNN
    init_args:
      dropout: 0.59
  augmenter:
    class_path: MAHGA
    init_args:
      consistency: 0.86
      temperature: 0.47
      rcvae:
        class_path: RCVAE
        init_args:
          scale: 0.38
      edges_per_node: 1.9
  lr: 0.0086
  weight_decay: 0.0003
