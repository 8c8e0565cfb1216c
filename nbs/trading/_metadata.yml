section: Trading
