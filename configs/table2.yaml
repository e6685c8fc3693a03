# For `grid`: Table 2 of the MAHGA paper, with HES and with consistency training alone.
data: [ACM, IMDB, Yelp]
backbones: [HAN, HPN, MAGNN, HGT, SimpleHGN, CompGCN]
augmenters: [null, DropEdge, NodeAug, LA, GAUG, NASA, MHAug, HES, Consistency, MAHGA]
seeds: [600, 601, 602, 603, 604] # they have chosen no setting
presets: true
checkpoints: false
out: table2
settings:
  ACM/DropEdge: {augmenter.rate: 0.17}
  ACM/NodeAug: {augmenter.strength: 0.25, augmenter.consistency: 1.2, augmenter.centres: 100}
  ACM/GAUG: {augmenter.add: 0.12, augmenter.remove: 0.0051}
  ACM/NASA: {augmenter.consistency: 0.073, augmenter.temperature: 0.53, augmenter.rate: 0.54}
  ACM/MHAug: {augmenter.consistency: 0.8, augmenter.confidence: 0.08, augmenter.edge_change: 0.73}
  ACM/HES: {augmenter.neighbors: 9, augmenter.weight: 0.1}
  ACM/Consistency: {augmenter.consistency: 1.4, augmenter.temperature: 0.51}
  IMDB/DropEdge: {augmenter.rate: 0.15}
  IMDB/NodeAug: {augmenter.strength: 0.24, augmenter.consistency: 0.4, augmenter.centres: 64}
  IMDB/GAUG: {augmenter.add: 0.077, augmenter.remove: 0.0053}
  IMDB/NASA: {augmenter.consistency: 0.1, augmenter.temperature: 0.44, augmenter.rate: 0.49}
  IMDB/MHAug: {augmenter.consistency: 1.5, augmenter.confidence: 0.2, augmenter.edge_change: 0.61}
  IMDB/HES: {augmenter.neighbors: 8, augmenter.weight: 0.095}
  IMDB/Consistency: {augmenter.consistency: 2.5, augmenter.temperature: 0.53}
  Yelp/DropEdge: {augmenter.rate: 0.29}
  Yelp/NodeAug: {augmenter.strength: 0.41, augmenter.consistency: 0.4, augmenter.centres: 150}
  Yelp/GAUG: {augmenter.add: 0.36, augmenter.remove: 0.01}
  Yelp/NASA: {augmenter.consistency: 0.066, augmenter.temperature: 0.47, augmenter.rate: 0.49}
  Yelp/MHAug: {augmenter.consistency: 0.8, augmenter.confidence: 0.12, augmenter.edge_change: 0.68}
  Yelp/HES: {augmenter.neighbors: 8, augmenter.weight: 0.1}
  Yelp/Consistency: {augmenter.consistency: 0.83, augmenter.temperature: 0.49}
