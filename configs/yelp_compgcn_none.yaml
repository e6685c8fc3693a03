# CompGCN on Yelp with no augmenter, tuned on validation scores.
data: Yelp
model:
  backbone:
    class_path: CompGCN
    init_args:
      dropout: 0.36
  augmenter: null
  lr: 0.01
  weight_decay: 0.00013
