# SimpleHGN on ACM with MAHGA, tuned on validation scores.
data: ACM
model:
  backbone:
    class_path: SimpleHGN
    init_args:
      dropout: 0.43
  augmenter:
    class_path: MAHGA
    init_args:
      consistency: 1.1
      temperature: 0.6
      rcvae:
        class_path: RCVAE
        init_args:
          scale: 0.35
      edges_per_node: 2.0
  lr: 0.0047
  weight_decay: 0.0031
