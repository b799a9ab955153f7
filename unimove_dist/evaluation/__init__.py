"""Ranking every target against its whole city, and summing up."""
