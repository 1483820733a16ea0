"""A page on which to try an agent: static files that draw, and a backend that calls the agent."""
