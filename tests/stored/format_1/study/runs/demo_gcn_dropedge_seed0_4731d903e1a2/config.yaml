format_version: 1
seed_everything: 0
model:
  backbone:
    class_path: hetaug_pl.GCN
    init_args:
      hidden: 4
      layers: 2
      dropout: 0.5
  lr: 0.005
  weight_decay: 0.0001
  monitor: val_micro_f1
  patience: auto
  replay: true
  augmenter:
    class_path: hetaug_pl.DropEdge
    init_args:
      rate: 0.3
      relations: null
trainer:
  max_epochs: 3
data:
  class_path: hetaug_pl.Demo
  init_args:
    papers: 90
    seed: 0
    metapaths: null
    batch_size: auto
    fanout: null
    metapath_entries: null
