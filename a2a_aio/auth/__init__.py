"""Who may call an agent, and how a client proves who it is."""
