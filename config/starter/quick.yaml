systems:
  minilm:
    encoder:
      # Minutes on a laptop. For a better model, see `qeflow init` with no `--recipe`.
      name: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
      frozen_layers: 4  # of 12. More is faster
      dropout: 0

finetune:
  folds: 10   # a member trains on nine tenths of the rows, and validates on the rest
  members: 2  # train two of the ten folds. More make a better, slower ensemble
  epochs: 3
  learning_rate: 1.0e-4
