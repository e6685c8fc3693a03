# HAN on Yelp with MAHGA, tuned on validation scores.
data: Yelp
model:
  backbone:
    class_path: HAN
    init_args:
      dropout: 0.36
  augmenter:
    class_path: MAHGA
    init_args:
      consistency: 0.66
      temperature: 0.59
      rcvae:
        class_path: RCVAE
        init_args:
          scale: 0.44
      edges_per_node: 2.0
  lr: 0.023
  weight_decay: 0.00018
