"""The stages of a job: plain functions that know nothing of Ray or HTTP."""
