"""A stateful stand-in for the Hugging Face Hub on loopback, for the real clients to talk to."""

from tests.standin.server import Hub

__all__ = ["Hub"]
