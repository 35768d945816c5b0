"""What overrides cost: `bb.audit`, its estimates and its report."""
