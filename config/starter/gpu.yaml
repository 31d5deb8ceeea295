systems:
  large:
    encoder: FacebookAI/xlm-roberta-large  # all 24 layers train

finetune:
  folds: 10   # a member trains on nine tenths of the rows, and validates on the rest
  members: 3  # train three of the ten folds. More make a better, slower ensemble
  epochs: 3
  learning_rate: 1.0e-5
  batch_tokens: 1024

hardware:
  device: cuda  # stop if there is no GPU
