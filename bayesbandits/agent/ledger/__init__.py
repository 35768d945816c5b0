"""The decisions that an agent knows of, and the rules for their feedback."""
