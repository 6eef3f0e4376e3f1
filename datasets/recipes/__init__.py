"""Recipes that turn published models into cases. Each imports its framework only when it runs."""
