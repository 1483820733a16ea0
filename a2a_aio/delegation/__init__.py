"""Hands work to named teams, and offers remote agents to an LLM as tools."""

from .connectivity import ConnectivityCheck
from .result import DelegationResult
from .team import Team
from .teams import Teams
from .tools import A2AAgentTool, TeamsTool

__all__ = ["A2AAgentTool", "ConnectivityCheck", "DelegationResult", "Team", "Teams", "TeamsTool"]
