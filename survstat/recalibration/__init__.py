"""Fits that correct another fit on rows which it has not seen: its curves, or its lower bounds on a time."""
