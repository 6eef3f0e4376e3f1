"""The graphs that make_tensorflow_fixtures.py records."""
