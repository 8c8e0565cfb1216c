section: Command line
