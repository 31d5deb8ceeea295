# Cross-layer attention (Zhao et al. 2023) on the WMT20 direct assessments, with the paper's
# encoder and learning rate. It needs a GPU. The paper has ro-en, et-en, ne-en and si-en:
#   for l in ro et ne si; do
#     qeflow run wmt20-da -- --config name=wmt20-da-$l-en "languages={src: $l, mt: en}"
#   done
languages: {src: ro, mt: en}

data:
  train: {mlqe_da: train}
  select: {mlqe_da: dev}
  test: {mlqe_da: test20}

systems:
  full:
    encoder: {name: FacebookAI/xlm-roberta-large, train_embeddings: true}
    architecture: cross_layer

loss: {sentence_weight: 1, meaning_weight: 0}

# Adam without weight decay. Epochs and batch size are our choice.
finetune: {learning_rate: 2.0e-5, head_learning_rate: null, weight_decay: 0, batch_size: 8, epochs: 3, folds: 10, members: 1}
