"""Layer 3: Gaussian distributions over a model's weights, and training them on a bound."""
