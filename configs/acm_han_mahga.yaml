# HAN on ACM with MAHGA, tuned on validation scores.
data: ACM
model:
  backbone:
    class_path: HAN
    init_args:
      dropout: 0.36
  augmenter:
    class_path: MAHGA
    init_args:
      consistency: 0.58
      temperature: 0.66
      rcvae:
        class_path: RCVAE
        init_args:
          scale: 0.27
      edges_per_node: 2.3
  lr: 0.01
  weight_decay: 0.0004
