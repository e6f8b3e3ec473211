"""Passes over operators that only move data."""
