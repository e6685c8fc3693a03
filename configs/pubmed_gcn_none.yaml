# GCN on Pubmed with no augmenter, tuned on validation scores.
data: Pubmed
model:
  backbone:
    class_path: GCN
    init_args:
      dropout: 0.4
  augmenter: null
  lr: 0.0081
  weight_decay: 7.2e-05
