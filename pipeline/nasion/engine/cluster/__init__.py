"""Actors and their scheduling. Nothing else imports Ray."""
