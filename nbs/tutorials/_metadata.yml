section: Tutorials
