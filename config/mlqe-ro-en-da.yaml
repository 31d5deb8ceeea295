# Romanian-English direct assessments with cross-layer attention, sized for two CPU cores.
languages: {src: ro, mt: en}

data:
  train: {mlqe_da: ro-en/train}
  select: {mlqe_da: ro-en/dev}
  test: {mlqe_da: ro-en/test20}

systems:
  full:
    encoder: {name: FacebookAI/xlm-roberta-large, layers: 17, frozen_layers: 15, dropout: 0}
    architecture: cross_layer

finetune:
  folds: 20
  members: 1
  epochs: 1
  learning_rate: 6.0e-5
