"""Cox models of the transitions between states, of which competing risks are the simplest case."""
