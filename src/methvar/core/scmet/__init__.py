"""The scMET model, and three ways to fit it."""
