"""What is trained on frozen features: heads, their Trainer, logistic regression and kNN."""
