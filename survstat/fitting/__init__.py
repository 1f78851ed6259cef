"""What fitters share: reading the rows of a call, and refusing those that a model cannot honour."""
