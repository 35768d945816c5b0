"""The numeric half of a live agent: one run of a policy, compiled."""
