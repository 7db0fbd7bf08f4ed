"""Backends that load a Hugging Face model into this process."""
