"""Does the model fit? Checks of its means, its noise, and rows that dominate it."""
