# HPN on Yelp with MAHGA, tuned on validation scores.
data: Yelp
model:
  backbone:
    class_path: HPN
    init_args:
      dropout: 0.37
  augmenter:
    class_path: MAHGA
    init_args:
      consistency: 0.81
      temperature: 0.52
      rcvae:
        class_path: RCVAE
        init_args:
          scale: 0.38
      edges_per_node: 2.1
  lr: 0.0058
  weight_decay: 6.7e-05
