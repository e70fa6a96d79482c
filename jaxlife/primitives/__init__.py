"""Array code that the games, the learner and evaluation all build on. It knows none of them."""
