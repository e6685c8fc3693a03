format_version: 1
seed_everything: 0
model:
  backbone:
    class_path: hetaug_pl.HAN
    init_args:
      hidden: 4
      heads: 2
      layers: 1
      dropout: 0.5
      attention_dropout: 0.9
  lr: 0.02
  weight_decay: 0.0001
  monitor: val_micro_f1
  patience: 2
  replay: true
  augmenter: null
trainer: {}
data:
  class_path: hetaug_pl.Tables
  init_args:
    schema: /tmp/example/library/graph.yaml
    split_seed: 0
    metapaths: null
    batch_size: auto
    fanout: null
    metapath_entries: null
