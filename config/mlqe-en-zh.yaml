# English-Chinese HTER and tags on MLQE-PE, with a small encoder that trains on two CPU cores.
languages: {src: en, mt: zh}

data:
  train: {mlqe_pe: en-zh/train}
  select: {mlqe_pe: en-zh/dev}
  test: {mlqe_pe: en-zh/test20}

systems:
  minilm:
    encoder:
      name: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
      frozen_layers: 4
      dropout: 0

loss: {source_weight: 0, meaning_weight: 0}  # no source tags, and no flag for meaning

finetune:
  folds: 14
  members: 2
  epochs: 2
  learning_rate: 1.0e-4
