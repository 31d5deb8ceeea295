# Romanian-English HTER and tags on MLQE-PE, with a small encoder that trains on two CPU cores.
languages: {src: ro, mt: en}

data:
  train: {mlqe_pe: ro-en/train}
  select: {mlqe_pe: ro-en/dev}
  test: {mlqe_pe: ro-en/test20}

systems:
  minilm:
    encoder:
      name: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
      dropout: 0

loss: {meaning_weight: 0}  # no flag for meaning, so no made rows

finetune:
  folds: 20
  members: 1  # each further member costs as much again; dev chooses among them
  epochs: 2
  learning_rate: 1.0e-4
