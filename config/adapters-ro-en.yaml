# Romanian-English HTER with word, gap and source tags, as adapters of a few megabytes on XLM-R large.
# It needs under half the arithmetic of cpu-best-ro-en.yaml.
languages: {src: ro, mt: en}

data:
  train: {mlqe_pe: ro-en/train}
  select: {mlqe_pe: ro-en/dev}
  test: {mlqe_pe: ro-en/test20}

systems:
  adapters:
    encoder:
      name: FacebookAI/xlm-roberta-large
      layers: 19
      frozen_layers: 12
      adapters: {rank: 16}
      dropout: 0

loss: {meaning_weight: 0}  # no flag for meaning, so no made rows

finetune:
  folds: 20
  members: 1
  epochs: 2

hardware: {device: cpu, threads: 1}
