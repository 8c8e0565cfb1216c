section: The model
