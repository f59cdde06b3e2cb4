"""Published datasets as they unpack, each known by files of its own."""
