# GAT on Pubmed with HES, tuned on validation scores.
data: Pubmed
model:
  backbone:
    class_path: GAT
    init_args:
      dropout: 0.46
  augmenter:
    class_path: HES
    init_args:
      neighbors: 4
      weight: 0.035
      real_weight: 0.25
  lr: 0.0097
  weight_decay: 0.0001
