# Carries on from the ready model `base`, and keeps its heads. Its encoder, XLM-R large, is a
# download of 2.2 GB. For a small model, see `qeflow init --recipe quick`.
systems:
  adapted: {start: base}

finetune:
  folds: 20   # a member trains on 19 parts of the rows, and validates on the last
  members: 1
  epochs: 2
  adapter_learning_rate: 3.0e-4
  head_learning_rate: 3.0e-4

made_errors: {meaning_sentences: 200}  # enough to remind the flag `meaning` of what it knows
