"""DQN as pure functions. Nothing here does I/O or knows either game."""
