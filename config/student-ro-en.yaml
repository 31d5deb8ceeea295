# The model of cpu-best-ro-en.yaml, distilled into MiniLM, and int8 copies of both.
# To reuse that run's training: qeflow run student-ro-en -- --config name=cpu-best-ro-en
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

student:
  encoder: {name: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2, dropout: 0}
  training: {epochs: 3, learning_rate: 1.0e-4}
int8: true

hardware: {device: cpu, threads: 1}
