# MAGNN on ACM with MAHGA, tuned on validation scores.
data: ACM
model:
  backbone:
    class_path: MAGNN
    init_args:
      dropout: 0.63
  augmenter:
    class_path: MAHGA
    init_args:
      consistency: 1.7
      temperature: 0.49
      rcvae:
        class_path: RCVAE
        init_args:
          scale: 0.28
      edges_per_node: 2.6
  lr: 0.0055
  weight_decay: 0.00036
