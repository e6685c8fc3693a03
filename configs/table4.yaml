# For `grid`: Table IV of the HES paper, with the full graph and with tuned neighbour sets beside it.
data: [Cora, Pubmed]
backbones: [GCN, GAT]
augmenters:
  none: null
  Walks as printed: {class_path: WalkNeighbors, init_args: {weight: 1, real_weight: 0}}
  HES as printed: {class_path: HES, init_args: {weight: 1, real_weight: 0, width: 0}}
  Walks: WalkNeighbors
  HES: HES
seeds: [500, 501, 502, 503, 504, 505, 506, 507, 508, 509, 510, 511, 512, 513, 514, 515, 516, 517, 518, 519]
presets: true
checkpoints: false
out: table4
