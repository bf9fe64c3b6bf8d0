"""Full-dose estimation: recipes, losses, baselines, training and inference."""
