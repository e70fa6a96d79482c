"""Snake: pure rules, observations, and the env around them."""
