# The model digest that the first release gave each class with its defaults.
CompGCN: {digest: 9ea39472a82e, model: {backbone: {class_path: CompGCN}}}
Compose: {digest: 47158b00bffc, model: {augmenter: {class_path: Compose, init_args: {augmenters: [{class_path: LA}, {class_path: MAHGA}]}}, backbone: {class_path: GCN}}}
Consistency: {digest: d047cada5258, model: {augmenter: {class_path: Consistency}, backbone: {class_path: GCN}}}
DropEdge: {digest: a206a60d9bec, model: {augmenter: {class_path: DropEdge}, backbone: {class_path: GCN}}}
GAT: {digest: bca2fc4782cc, model: {backbone: {class_path: GAT}}}
GAUG: {digest: 7ca1fdc1ec4e, model: {augmenter: {class_path: GAUG}, backbone: {class_path: GCN}}}
GCN: {digest: 591a96a7ec7d, model: {backbone: {class_path: GCN}}}
GWB: {digest: b6fdc0954d9a, model: {augmenter: {class_path: IntraMetapath, init_args: {estimator: {class_path: GWB}}}, backbone: {class_path: GCN}}}
HAN: {digest: 0a2200fb4660, model: {backbone: {class_path: HAN}}}
HES: {digest: bb569cdca72d, model: {augmenter: {class_path: HES}, backbone: {class_path: GCN}}}
HGT: {digest: 23f56c73bfc1, model: {backbone: {class_path: HGT}}}
HPN: {digest: de21e9f414d9, model: {backbone: {class_path: HPN}}}
InterMetapath: {digest: c2bd3a2daf53, model: {augmenter: {class_path: InterMetapath}, backbone: {class_path: GCN}}}
IntraMetapath: {digest: 0e95c3aaf4e7, model: {augmenter: {class_path: IntraMetapath}, backbone: {class_path: GCN}}}
LA: {digest: 64b7b934627f, model: {augmenter: {class_path: LA}, backbone: {class_path: GCN}}}
MAGNN: {digest: 74f6173ab270, model: {backbone: {class_path: MAGNN}}}
MAHGA: {digest: 8c5047e2a424, model: {augmenter: {class_path: MAHGA}, backbone: {class_path: GCN}}}
MHAug: {digest: 9470c508f49f, model: {augmenter: {class_path: MHAug}, backbone: {class_path: GCN}}}
NASA: {digest: 7c46fc451988, model: {augmenter: {class_path: NASA}, backbone: {class_path: GCN}}}
NodeAug: {digest: 007a9b6cb1e5, model: {augmenter: {class_path: NodeAug}, backbone: {class_path: GCN}}}
RCVAE: {digest: c0bb1f6b309e, model: {augmenter: {class_path: RCVAE}, backbone: {class_path: GCN}}}
SAS: {digest: cf0fd97092b8, model: {augmenter: {class_path: IntraMetapath, init_args: {estimator: {class_path: SAS}}}, backbone: {class_path: GCN}}}
SBA: {digest: e41ef5594367, model: {augmenter: {class_path: IntraMetapath, init_args: {estimator: {class_path: SBA}}}, backbone: {class_path: GCN}}}
SGWB: {digest: aa1ed7c89754, model: {augmenter: {class_path: IntraMetapath, init_args: {estimator: {class_path: SGWB}}}, backbone: {class_path: GCN}}}
SimpleHGN: {digest: b5ad19e72d46, model: {backbone: {class_path: SimpleHGN}}}
USVT: {digest: 814eb8ed6148, model: {augmenter: {class_path: IntraMetapath, init_args: {estimator: {class_path: USVT}}}, backbone: {class_path: GCN}}}
WalkNeighbors: {digest: 128d9d44beb5, model: {augmenter: {class_path: WalkNeighbors}, backbone: {class_path: GCN}}}
