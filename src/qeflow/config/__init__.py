"""Typed settings. `run.Config` is the whole file; a stage takes only the sections it needs."""
