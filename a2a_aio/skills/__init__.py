"""Typed functions as the skills of one agent."""

from .skill_set import SkillSet
from .skills import Skills, skill_set_of

__all__ = ["SkillSet", "Skills", "skill_set_of"]
