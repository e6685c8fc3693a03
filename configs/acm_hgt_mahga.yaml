# HGT on ACM with MAHGA, tuned on validation scores.
data: ACM
model:
  backbone:
    class_path: HGT
    init_args:
      dropout: 0.59
  augmenter:
    class_path: MAHGA
    init_args:
      consistency: 0.9
      temperature: 0.5
      rcvae:
        class_path: RCVAE
        init_args:
          scale: 0.31
      edges_per_node: 2.0
  lr: 0.0013
  weight_decay: 0.00033
