# HGT on Yelp with MAHGA, tuned on validation scores.
data: Yelp
model:
  backbone:
    class_path: HGT
    init_args:
      dropout: 0.56
  augmenter:
    class_path: MAHGA
    init_args:
      consistency: 0.46
      temperature: 0.61
      rcvae:
        class_path: RCVAE
        init_args:
          scale: 0.45
      edges_per_node: 1.2
  lr: 0.002
  weight_decay: 0.00031
