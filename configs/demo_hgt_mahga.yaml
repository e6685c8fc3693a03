# MAHGA with HGT on a small generated graph. It needs no download.
data: Demo
model:
  backbone: HGT
  augmenter: MAHGA
