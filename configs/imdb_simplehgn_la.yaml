# SimpleHGN on IMDB with LA, tuned on validation scores.
data: IMDB
model:
  backbone:
    class_path: SimpleHGN
    init_args:
      dropout: 0.4
  augmenter:
    class_path: LA
    init_args:
      consistency: 1.3
      temperature: 0.58
      scale: 0.37
  lr: 0.0065
  weight_decay: 0.0038
