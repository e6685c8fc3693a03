# CompGCN on IMDB with LA, tuned on validation scores.
data: IMDB
model:
  backbone:
    class_path: CompGCN
    init_args:
      dropout: 0.57
  augmenter:
    class_path: LA
    init_args:
      consistency: 0.4
      temperature: 0.8
      scale: 0.44
  lr: 0.004
  weight_decay: 6.4e-05
