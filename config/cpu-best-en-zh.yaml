# English-Chinese HTER and tags on two CPU cores. The labels are noisy, so it trains four encoders.
languages: {src: en, mt: zh}

data:
  train: {mlqe_pe: en-zh/train}
  select: {mlqe_pe: en-zh/dev}
  test: {mlqe_pe: en-zh/test20}

systems:
  large:
    encoder: {name: FacebookAI/xlm-roberta-large, layers: 19, frozen_layers: 12, dropout: 0}
  base:
    encoder:
      name: FacebookAI/xlm-roberta-base
      revision: e73636d4f797dec63c3081bb6ed5c7b0bb3f2089
      frozen_layers: 4
      dropout: 0
  mbert:
    encoder: {name: google-bert/bert-base-multilingual-cased, frozen_layers: 4, dropout: 0}
  minilm:
    encoder: {name: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2, dropout: 0}
    finetune: {learning_rate: 1.0e-4, members: 2}

loss: {source_weight: 0, meaning_weight: 0}  # no source tags, and no flag for meaning

finetune:
  folds: 20
  members: 1
  epochs: 2
  learning_rate: 5.0e-5

hardware: {device: cpu, threads: 1}
