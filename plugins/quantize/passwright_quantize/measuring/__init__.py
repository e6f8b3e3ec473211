"""What is learned by running the model: ranges, errors and times."""
