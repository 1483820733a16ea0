"""Typed functions as the skills of one agent."""

from .skills import Skills

__all__ = ["Skills"]
