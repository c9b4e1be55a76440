"""The run kind that takes a load back."""
