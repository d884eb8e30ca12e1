"""What a person sees: statistics, TensorBoard and plots."""
