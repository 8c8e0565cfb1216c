section: The live stream
