# Cross-layer attention (Zhao et al. 2023) for Korean-Chinese, from parallel text alone, with the
# paper's encoder and learning rate. It needs a GPU. The paper had 163,449 pairs.
languages: {src: ko, mt: zh}

data:
  parallel:
    src: data/ko-zh/parallel.ko
    tgt: data/ko-zh/parallel.zh
    obtain: any Korean-Chinese corpus of 100,000 pairs or more; the paper's is not public
  # These pairs leave the translator's training data. Its translation of each source is labelled
  # with its TER against the human translation.
  train: {from_parallel: 30000}
  select: {from_parallel: 1000}
  test: {from_parallel: 1000}

# Trained from scratch on the other pairs. For a pretrained one, add
#   forward: {model: facebook/nllb-200-distilled-600M, from_code: kor_Hang, to_code: zho_Hans}
translator:
  shape: {vocabulary: 16000, dropout: 0.3}
  training: {epochs: 40, batch_size: 128}
  beams: 4

systems:
  full:
    encoder: {name: FacebookAI/xlm-roberta-large, train_embeddings: true}
    architecture: cross_layer
    cross_layer: {tags: false}

loss: {sentence_weight: 1}

# Adam without weight decay. Epochs and batch size are our choice.
finetune: {learning_rate: 2.0e-5, head_learning_rate: null, weight_decay: 0, batch_size: 8, epochs: 3, folds: 10, members: 1}
