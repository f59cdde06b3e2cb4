"""The ways in which datasets lie in folders. Each layout says how a folder fits it, and `choice` weighs them."""
