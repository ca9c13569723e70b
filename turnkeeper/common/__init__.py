"""Leaf helpers that several parts share."""
