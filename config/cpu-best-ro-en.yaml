# Romanian-English HTER and tags on two CPU cores, with XLM-R large as a cached trunk.
languages: {src: ro, mt: en}

data:
  train: {mlqe_pe: ro-en/train}
  select: {mlqe_pe: ro-en/dev}
  test: {mlqe_pe: ro-en/test20}

systems:
  deep:
    encoder: {name: FacebookAI/xlm-roberta-large, layers: 19, frozen_layers: 12, dropout: 0}

loss: {source_weight: 0, meaning_weight: 0}  # no source tags, and no flag for meaning

finetune:
  folds: 20
  members: 2
  epochs: 2
  learning_rate: 5.0e-5

hardware: {device: cpu, threads: 1}
