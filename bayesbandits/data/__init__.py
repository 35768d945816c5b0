"""Tables, columns, encoding, action labels, logs and rows: what fit, agents and evaluation read."""
