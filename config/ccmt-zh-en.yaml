# The Chinese-English systems of Yu et al., "The LAIX Systems in the CCMT 2022 Quality Estimation
# Shared Task", with their stages and settings. It takes days on a GPU. Put the corpora under data/.
languages: {src: zh, mt: en}

data:
  train:
    - ccmt: data/ccmt/zh-en/train
      obtain: &ccmt the organisers of the CCMT evaluation; it is not public
    - {ccmt: data/ccmt/zh-en/dev, obtain: *ccmt}
  select: {ccmt: data/ccmt/zh-en/test2019, obtain: *ccmt}
  test: {ccmt: data/ccmt/zh-en/test2022, obtain: *ccmt}  # needs no labels
  parallel: {src: data/ccmt/parallel.zh, tgt: data/ccmt/parallel.en, obtain: *ccmt}
  gec:
    - file: data/gec/fce.train.gold.bea19.m2
      obtain: &bea the BEA 2019 shared task, https://www.cl.cam.ac.uk/research/nl/bea2019st/
    - {file: data/gec/lang8.train.auto.bea19.m2, obtain: *bea}
    - {file: data/gec/nucle.train.gold.bea19.m2, obtain: *bea}
    - {file: data/gec/ABC.train.gold.bea19.m2, obtain: *bea}

systems:
  xlm:
    encoder: {name: FacebookAI/xlm-mlm-tlm-xnli15-1024, train_embeddings: true}
    architecture: pooled
    pretrain: [gec]
  xlmr-base:
    encoder: {name: FacebookAI/xlm-roberta-base, train_embeddings: true}
    architecture: reference
    pretrain: [mlm, gec]
  xlmr-large:
    encoder: {name: FacebookAI/xlm-roberta-large, train_embeddings: true}
    architecture: reference
    pretrain: [gec]
    gec: {batch_size: 8}
    finetune: {batch_size: 8}
  mbert:
    encoder: {name: google-bert/bert-base-multilingual-cased, train_embeddings: true}
    architecture: reference
    pretrain: [gec]

# The paper does not describe its translator. This trains a base Transformer in each direction.
translator:
  training: {epochs: 10, warmup_epochs: 0.2, batch_size: 128, accumulation: 8}
  beams: 4
  shards: 2

rescale: false  # the paper takes the plain mean of the members

loss: {sentence: norm, sentence_weight: 1, word_weight: 1, gap_weight: 1, bad_word_weight: 3, bad_gap_weight: 5, meaning_weight: 0}

mlm:
  epochs: 20
  learning_rate: 5.0e-5
  batch_size: 8
  accumulation: 16
  mask_share: 0.15
  train_embeddings: true

pseudo_qe: {derailed_share: 0}  # the paper has none

gec:
  <<: &schedule
    epochs: 20
    freeze_epochs: 1
    warmup_epochs: 1.5
    validate_every: 0.5
    batch_size: 32
    head_learning_rate: null
    monitor: pearson
  learning_rate: 1.0e-5
  accumulation: 8
  patience: 10

finetune:
  <<: *schedule
  learning_rate: 3.0e-6
  patience: 15
  folds: 5
