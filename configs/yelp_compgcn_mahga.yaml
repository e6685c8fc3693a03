# CompGCN on Yelp with MAHGA, tuned on validation scores.
data: Yelp
model:
  backbone:
    class_path: CompGCN
    init_args:
      dropout: 0.36
  augmenter:
    class_path: MAHGA
    init_args:
      consistency: 0.42
      temperature: 0.56
      rcvae:
        class_path: RCVAE
        init_args:
          scale: 0.36
      edges_per_node: 1.5
  lr: 0.01
  weight_decay: 8.3e-05
