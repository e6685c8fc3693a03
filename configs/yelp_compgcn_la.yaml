# CompGCN on Yelp with LA, tuned on validation scores.
data: Yelp
model:
  backbone:
    class_path: CompGCN
    init_args:
      dropout: 0.36
  augmenter:
    class_path: LA
    init_args:
      consistency: 0.41
      temperature: 0.55
      scale: 0.34
  lr: 0.0057
  weight_decay: 0.00037
