# A W&B sweep over every augmenter and backbone. `hetaug grid` runs the same with no account.
name: augmenter x backbone
program: hetaug_pl
command: ["${env}", "${interpreter}", -m, "${program}", fit, --wandb, "${args}"]
method: grid
metric: {name: val_micro_f1, goal: maximize}
parameters:
  data:
    values: [ACM, IMDB, Yelp]
  model.backbone:
    values: [HAN, HPN, MAGNN, HGT, SimpleHGN, CompGCN]
  model.augmenter:
    values: [null, NodeAug, LA, NASA, DropEdge, GAUG, MHAug, HES, MAHGA]
  seed_everything:
    values: [0, 1, 2, 3, 4]
