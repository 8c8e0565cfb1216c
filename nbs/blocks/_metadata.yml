section: Blocks
