# HPN on ACM with MAHGA, tuned on validation scores.
data: ACM
model:
  backbone:
    class_path: HPN
    init_args:
      dropout: 0.48
  augmenter:
    class_path: MAHGA
    init_args:
      consistency: 1.6
      temperature: 0.48
      rcvae:
        class_path: RCVAE
        init_args:
          scale: 0.32
      edges_per_node: 2.5
  lr: 0.0034
  weight_decay: 0.00014
