format_version: 1
data:
  Demo:
    class_path: hetaug_pl.Demo
    init_args:
      papers: 90
      seed: 0
      metapaths: null
      batch_size: auto
      fanout: null
      metapath_entries: null
backbones:
  GCN:
    class_path: hetaug_pl.GCN
    init_args:
      hidden: 4
      layers: 2
      dropout: 0.5
augmenters:
  none: null
  DropEdge:
    class_path: hetaug_pl.DropEdge
    init_args:
      rate: 0.3
      relations: null
seeds:
- 0
- 1
model: {}
trainer:
  max_epochs: 3
settings: {}
presets: false
metric: micro_f1
checkpoints: true
