"""`bb.track`: posteriors followed against a reference while their policies play."""
