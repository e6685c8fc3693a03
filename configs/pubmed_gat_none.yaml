# GAT on Pubmed with no augmenter, tuned on validation scores.
data: Pubmed
model:
  backbone:
    class_path: GAT
    init_args:
      dropout: 0.45
  augmenter: null
  lr: 0.0049
  weight_decay: 8.6e-05
