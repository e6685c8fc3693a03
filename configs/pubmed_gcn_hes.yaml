# GCN on Pubmed with HES, tuned on validation scores.
data: Pubmed
model:
  backbone:
    class_path: GCN
    init_args:
      dropout: 0.36
  augmenter:
    class_path: HES
    init_args:
      neighbors: 3
      weight: 0.027
      real_weight: 0.25
  lr: 0.0098
  weight_decay: 5.6e-05
