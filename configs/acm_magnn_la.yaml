# MAGNN on ACM with LA, tuned on validation scores.
data: ACM
model:
  backbone:
    class_path: MAGNN
    init_args:
      dropout: 0.7
  augmenter:
    class_path: LA
    init_args:
      consistency: 1.0
      temperature: 0.5
      scale: 0.4
  lr: 0.005
  weight_decay: 0.0003
