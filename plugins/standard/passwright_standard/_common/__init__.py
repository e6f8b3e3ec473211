"""Helpers that several themes share. No pass lives here."""
