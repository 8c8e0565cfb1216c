section: Four-bit weights
