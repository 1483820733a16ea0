"""The A2A data model, its rules and its wire forms. Nothing here does I/O."""
