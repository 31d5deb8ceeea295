# A small MQM model: the penalty, error spans and severities of 15 translations of TED talks.
languages: {src: zh, mt: en}

data:
  train: {ted_mqm: train}
  select: {ted_mqm: dev}
  test: {ted_mqm: test}

systems:
  full:
    encoder:
      name: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
      layers: 9
      frozen_layers: 7
      dropout: 0
    architecture: cross_layer

loss: {meaning_weight: 0}  # no flag for meaning, so no made rows

finetune: {folds: 5, members: 1, epochs: 1, validate_every: 0.25, learning_rate: 1.0e-4}
