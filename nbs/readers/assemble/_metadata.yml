section: From tables to ticks
