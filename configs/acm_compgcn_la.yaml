# CompGCN on ACM with LA, tuned on validation scores.
data: ACM
model:
  backbone:
    class_path: CompGCN
    init_args:
      dropout: 0.62
  augmenter:
    class_path: LA
    init_args:
      consistency: 0.73
      temperature: 0.38
      scale: 0.44
  lr: 0.0039
  weight_decay: 0.00018
