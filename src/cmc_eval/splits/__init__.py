"""Examples with their units, and the seeded parts that are drawn from them."""
