# The English-Chinese systems of Yu et al., "The LAIX Systems in the CCMT 2022 Quality Estimation
# Shared Task", with their stages and settings. It takes days on a GPU. Put the corpora under data/.
languages: {src: en, mt: zh}

data:
  train:
    - ccmt: data/ccmt/en-zh/train
      obtain: &ccmt the organisers of the CCMT evaluation; it is not public
    - {ccmt: data/ccmt/en-zh/dev, obtain: *ccmt}
  select: {ccmt: data/ccmt/en-zh/test2019, obtain: *ccmt}
  test: {ccmt: data/ccmt/en-zh/test2022, obtain: *ccmt}  # needs no labels
  parallel: {src: data/ccmt/parallel.en, tgt: data/ccmt/parallel.zh, obtain: *ccmt}
  gec:
    file: data/gec/nlpcc2018/data.train
    format: nlpcc
    obtain: the training data of NLPCC 2018 shared task 2, from its organisers

systems:
  xlm:
    encoder: {name: FacebookAI/xlm-mlm-tlm-xnli15-1024, train_embeddings: true}
    architecture: pooled
    pretrain: [gec]
  xlmr-large:
    encoder: {name: FacebookAI/xlm-roberta-large, train_embeddings: true}
    architecture: reference
    pretrain: [gec]
    gec: {batch_size: 8}
    finetune: {batch_size: 8}

# The paper does not describe its translator. This trains a base Transformer in each direction.
translator:
  training: {epochs: 10, warmup_epochs: 0.2, batch_size: 128, accumulation: 8}
  beams: 4
  shards: 2

rescale: false  # the paper takes the plain mean of the members

loss: {sentence: norm, sentence_weight: 1, word_weight: 1, gap_weight: 1, bad_word_weight: 3, bad_gap_weight: 5, meaning_weight: 0}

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
