"""One package for each kind of job. Its stages know nothing of Ray or HTTP."""
