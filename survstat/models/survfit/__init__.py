"""Curves by group (Kaplan-Meier, Turnbull, Aalen-Johansen, mean numbers of events), and the tests between groups."""
