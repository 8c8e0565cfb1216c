section: Ticks
