"""The papers' own policies, and the parts that only they use."""
