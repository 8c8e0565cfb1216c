section: Features and targets
