section: Training
