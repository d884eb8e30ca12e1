"""Model-assisted deep reinforcement learning."""
